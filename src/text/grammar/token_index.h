// A vocabulary, arranged for finding all the tokens that a state allows.
//
// Nearly all tokens are plain: a few whole characters that need no escape in a JSON string. Inside a string
// or in free text, a state allows every plain token up to some length, so a stored mask stands in for them
// and only the small trie of the other tokens is walked.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "text/grammar/char_set.h"
#include "text/vocabulary.h"

namespace ruddle {
class Tokenizer;
}

namespace ruddle::grammar {

// Token t is bit t % 32 of word t / 32.
using TokenMask = std::vector<uint32_t>;

inline void set_bit(TokenMask& mask, TokenId token, bool value = true) {
  mask[token / 32] = (mask[token / 32] & ~(1U << token % 32)) | (value ? 1U << token % 32 : 0);
}

// In depth-first order, with no root.
struct TrieNode {
  TokenId token;   // That ends here, or -1. Tokens with the same bytes get a node each.
  uint32_t skip;   // The first node that isn't below this one.
  uint16_t depth;  // The bytes before this one.
  uint8_t byte;
  uint8_t most_chars;  // In the plain tokens from here down; 255 for the others.
};

class TokenIndex {
 public:
  static constexpr int kMostPlainChars = 32;

  explicit TokenIndex(const Tokenizer& tokenizer);

  int size() const { return static_cast<int>(starts_.size()) - 1; }
  // Empty for control tokens, and whatever else stands for no text.
  std::string_view bytes(TokenId token) const {
    return std::string_view(text_).substr(starts_[token], starts_[token + 1] - starts_[token]);
  }

  uint32_t longest_token = 1;
  std::vector<std::vector<ByteRange>> plain_spellings;  // Of one character.
  std::vector<TrieNode> plain_trie;
  std::vector<TrieNode> other_trie;
  std::vector<TokenMask> plain_up_to;  // [characters]
  TokenMask textless;
  TokenMask everything;

 private:
  std::vector<TrieNode> make_trie(std::vector<TokenId> tokens, const std::vector<uint8_t>& chars) const;

  std::string text_;
  std::vector<uint32_t> starts_;
};

}  // namespace ruddle::grammar
