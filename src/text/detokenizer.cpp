#include "text/detokenizer.h"

#include "text/unicode.h"

namespace ruddle {

Detokenizer::Detokenizer(const Tokenizer& tokenizer, DecodeOptions options)
    : tokenizer_(&tokenizer),
      show_control_(options.show_control),
      drop_space_(options.starts_text && tokenizer.vocabulary().space_prefix != SpacePrefix::kNever) {}

std::string Detokenizer::push(TokenId token) {
  unfinished_ += tokenizer_->bytes(token, show_control_);
  size_t done = 0;
  if (drop_space_ && !unfinished_.empty()) {
    done = unfinished_.front() == ' ' ? 1 : 0;
    drop_space_ = false;
  }
  std::string text;
  while (done < unfinished_.size()) {
    const Utf8Char next = read_utf8(unfinished_, done);
    if (next.cut_short) break;
    append_utf8(text, next.code);
    done += next.size;
  }
  unfinished_.erase(0, done);
  return text;
}

std::string Detokenizer::finish() {
  std::string text;
  if (!unfinished_.empty()) append_utf8(text, kReplacementCharacter);
  unfinished_.clear();
  return text;
}

}  // namespace ruddle
