#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/marked_text.h"
#include "text/vocabulary.h"

namespace ruddle {

struct EncodeOptions {
  // Start with BOS if the model wants one and the text doesn't bring its own. Likewise end with EOS.
  bool add_bos = true;
  // Read the spelling of a control token as that token rather than as text.
  bool parse_control = true;
};

struct DecodeOptions {
  // Spell control tokens out rather than dropping them.
  bool show_control = false;
  // The tokens begin a text, so the space that SentencePiece put in front of it is dropped.
  bool starts_text = false;
};

// Text to token ids and back. Immutable, so any thread may use it.
class Tokenizer {
 public:
  explicit Tokenizer(Vocabulary vocabulary);
  Tokenizer(Tokenizer&&) noexcept;
  Tokenizer& operator=(Tokenizer&&) noexcept;
  ~Tokenizer();

  const Vocabulary& vocabulary() const;
  // The token with this spelling in the file.
  std::optional<TokenId> find(std::string_view spelling) const;

  // Bytes that aren't UTF-8 become byte tokens.
  std::vector<TokenId> encode(std::string_view text, EncodeOptions options = {}) const;
  // A control token that touches the text's user ranges stays text.
  std::vector<TokenId> encode(const MarkedText& text, EncodeOptions options = {}) const;

  // No more than encode() gives, and many times faster for megabytes of text. It is 0 for a tokenizer that
  // can make one token of any amount of text.
  size_t fewest_tokens(const MarkedText& text) const;

  // The bytes that a token stands for, which may be part of a character.
  std::string bytes(TokenId token, bool show_control = false) const;
  // Valid UTF-8: a broken character becomes U+FFFD. Detokenizer is the streaming form.
  std::string decode(std::span<const TokenId> tokens, DecodeOptions options = {}) const;

 private:
  struct Tables;
  std::unique_ptr<const Tables> tables_;
};

}  // namespace ruddle
