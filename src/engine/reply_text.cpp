#include "engine/reply_text.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace ruddle {

ReplyText::ReplyText(const Tokenizer* tokenizer, std::vector<std::string> stop_strings,
                     std::vector<Token> shown_tokens)
    : tokenizer_(tokenizer),
      stop_strings_(std::move(stop_strings)),
      shown_tokens_(std::move(shown_tokens)),
      stop_matcher_(stop_strings_) {
  if (tokenizer) {
    detokenizer_.emplace(*tokenizer);
  } else if (!stop_strings_.empty()) {
    fail("stop strings need a tokenizer, and the model was loaded without one");
  }
}

std::string ReplyText::push(Token token) {
  if (!detokenizer_) return "";
  return stop_matcher_.push(detokenizer_->push(token) + control_spelling(token));
}

std::string ReplyText::finish() {
  if (!detokenizer_ || stopped()) return "";
  const std::string text = stop_matcher_.push(detokenizer_->finish());
  return text + stop_matcher_.finish();
}

// A control token decodes to nothing, so a stop string that spells one would otherwise never match.
std::string ReplyText::control_spelling(Token token) const {
  const Vocabulary& vocabulary = tokenizer_->vocabulary();
  if (token >= vocabulary.size() || vocabulary.kinds[token] != TokenKind::kControl) return "";
  const std::string& spelling = vocabulary.tokens[token];
  if (std::ranges::count(shown_tokens_, token) > 0) return spelling;
  const auto spells_it = [&](const std::string& stop) { return stop.find(spelling) != std::string::npos; };
  return std::ranges::any_of(stop_strings_, spells_it) ? spelling : "";
}

}  // namespace ruddle
