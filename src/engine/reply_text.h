#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ops/sampling.h"
#include "text/detokenizer.h"
#include "text/stop_matcher.h"

namespace ruddle {

// Turns a reply's tokens into the text that may be shown: whole characters, up to a stop string.
class ReplyText {
 public:
  // Without a tokenizer there is no text.
  ReplyText(const Tokenizer* tokenizer, std::vector<std::string> stop_strings,
            std::vector<Token> shown_tokens);

  std::string push(Token token);
  // What was still held back.
  std::string finish();
  bool inside_character() const { return detokenizer_ && detokenizer_->inside_character(); }
  bool stopped() const { return stop_matcher_.stopped(); }
  const std::optional<std::string>& stop_string() const { return stop_matcher_.matched(); }

 private:
  std::string control_spelling(Token token) const;

  const Tokenizer* tokenizer_;
  std::vector<std::string> stop_strings_;
  std::vector<Token> shown_tokens_;
  std::optional<Detokenizer> detokenizer_;
  StopMatcher stop_matcher_;
};

}  // namespace ruddle
