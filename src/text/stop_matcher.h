#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ruddle {

// Watches streamed text for stop strings, holding back whatever may turn out to begin one.
class StopMatcher {
 public:
  // Empty strings are ignored.
  explicit StopMatcher(const std::vector<std::string>& stop_strings = {});

  // The text that is now safe to show. A stop string and all that follows it are never returned.
  std::string push(std::string_view text);
  // What was still held back when generation ended for another reason.
  std::string finish();

  bool stopped() const { return matched_.has_value(); }
  const std::optional<std::string>& matched() const { return matched_; }

 private:
  struct Pattern {
    std::string text;
    std::vector<size_t> borders;  // [length]: the longest proper prefix of text[0, length) that also ends it
    size_t matched_length = 0;

    size_t extend(size_t length, char next) const;
  };

  std::vector<Pattern> patterns_;
  std::string held_;
  std::optional<std::string> matched_;
};

}  // namespace ruddle
