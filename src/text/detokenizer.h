#pragma once

#include <string>

#include "text/tokenizer.h"

namespace ruddle {

// Decodes tokens as they arrive. Each result is valid UTF-8, and together they equal Tokenizer::decode().
class Detokenizer {
 public:
  explicit Detokenizer(const Tokenizer& tokenizer, DecodeOptions options = {});

  // The text that this token completes, which may be none.
  std::string push(TokenId token);
  // U+FFFD if the last character was left unfinished.
  std::string finish();
  bool inside_character() const { return !unfinished_.empty(); }

 private:
  const Tokenizer* tokenizer_;
  bool show_control_;
  bool drop_space_;
  std::string unfinished_;
};

}  // namespace ruddle
