#pragma once

#include <memory>
#include <span>
#include <string_view>
#include <vector>

namespace ruddle {

// Runs a PreTokenizer's patterns.
class WordSplitter {
 public:
  explicit WordSplitter(std::span<const std::string_view> patterns);
  ~WordSplitter();

  // `text` is valid UTF-8. The words are not empty, and together they are the text.
  std::vector<std::string_view> split(std::string_view text) const;

 private:
  class Pattern;
  std::vector<std::unique_ptr<const Pattern>> patterns_;
};

}  // namespace ruddle
