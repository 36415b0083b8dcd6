#pragma once

#include <functional>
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

  using OnWord = std::function<void(std::string_view)>;
  // `text` is valid UTF-8. The words are not empty, and together they are the text.
  void split(std::string_view text, const OnWord& on_word) const;

 private:
  class Pattern;
  std::vector<std::unique_ptr<const Pattern>> patterns_;
};

}  // namespace ruddle
