#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "text/string_index.h"
#include "text/vocabulary.h"

namespace ruddle {

// One family's way between tokens and text in which no special token is left. It refers to the vocabulary
// and the index of its spellings, which outlive it.
class TextCodec {
 public:
  TextCodec(const Vocabulary& vocabulary, const StringIndex& spellings)
      : vocabulary_(vocabulary), spellings_(spellings) {}
  virtual ~TextCodec() = default;

  // Appends to `tokens`. `starts_text` is false for text that follows a special token.
  virtual void encode(std::string_view text, bool starts_text, std::vector<TokenId>& tokens) const = 0;
  virtual std::string bytes(TokenId token) const = 0;

  using ByteShares = std::array<double, 256>;  // [byte]
  // A text has at least as many tokens as the sum of its bytes' shares. This reads the whole vocabulary.
  virtual ByteShares least_tokens_per_byte() const { return {}; }

 protected:
  const Vocabulary& vocabulary() const { return vocabulary_; }
  std::optional<TokenId> find(std::string_view spelling) const { return spellings_.find(spelling); }

  // Merging never yields a control token, however its spelling comes about.
  std::optional<TokenId> find_text_token(std::string_view spelling) const {
    const std::optional<TokenId> token = find(spelling);
    return token && is_text(*token) ? token : std::nullopt;
  }

  // The same for a text that is spelled as the tokens are: one part in the longest token with that byte.
  ByteShares least_tokens_per_spelled_byte() const {
    ByteShares shares;
    shares.fill(1);
    for (TokenId token = 0; token < vocabulary_.size(); ++token) {
      const std::string& spelling = vocabulary_.tokens[token];
      if (!is_text(token)) continue;
      for (const uint8_t byte : spelling)
        shares[byte] = std::min(shares[byte], 1 / static_cast<double>(spelling.size()));
    }
    return shares;
  }

  static double sum_of(const ByteShares& shares, std::string_view bytes) {
    double sum = 0;
    for (const uint8_t byte : bytes) sum += shares[byte];
    return sum;
  }

  // Copies the tokens of a word that the text has had before.
  class WordMemo {
   public:
    // `encode_word()` appends the word's tokens to `tokens`.
    template <class EncodeWord>
    void append(std::string_view word, std::vector<TokenId>& tokens, const EncodeWord& encode_word) {
      if (seen_.size() == kMostWords) seen_.clear();
      const auto [entry, is_new] = seen_.try_emplace(word);
      Run& run = entry->second;
      if (is_new) {
        run.first = tokens.size();
        encode_word();
        run.count = tokens.size() - run.first;
      } else {
        for (size_t i = 0; i < run.count; ++i) tokens.push_back(tokens[run.first + i]);
      }
    }

   private:
    static constexpr size_t kMostWords = 1 << 16;

    struct Run {
      size_t first = 0;
      size_t count = 0;
    };
    std::unordered_map<std::string_view, Run> seen_;
  };

 private:
  bool is_text(TokenId token) const {
    return vocabulary_.kinds[token] == TokenKind::kNormal ||
           vocabulary_.kinds[token] == TokenKind::kUserDefined;
  }

  const Vocabulary& vocabulary_;
  const StringIndex& spellings_;
};

std::unique_ptr<TextCodec> make_byte_pair_codec(const Vocabulary& vocabulary, const StringIndex& spellings);
std::unique_ptr<TextCodec> make_sentence_piece_codec(const Vocabulary& vocabulary,
                                                     const StringIndex& spellings);
std::unique_ptr<TextCodec> make_word_piece_codec(const Vocabulary& vocabulary, const StringIndex& spellings);

}  // namespace ruddle
