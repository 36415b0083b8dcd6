// SentencePiece's BPE mode with byte fallback, as Llama 2, Mistral and Gemma use it.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdint>

#include "text/piece_merger.h"
#include "text/text_codec.h"

namespace ruddle {
namespace {

constexpr std::string_view kSpaceMark = "\u2581";

// The offset of the first space mark after `start` that follows something else.
size_t next_word_start(std::string_view text, size_t start) {
  while (text.substr(start).starts_with(kSpaceMark)) start += kSpaceMark.size();
  return std::min(text.find(kSpaceMark, start), text.size());
}

class SentencePieceCodec final : public TextCodec {
 public:
  SentencePieceCodec(const Vocabulary& vocabulary, const StringIndex& spellings)
      : TextCodec(vocabulary, spellings), merge_ranks_(vocabulary.merges) {
    for (const std::string& token : vocabulary.tokens) {
      for (size_t at = next_word_start(token, 0); at < token.size(); at = next_word_start(token, at))
        may_join_next_word_[static_cast<uint8_t>(token[at - 1])] = true;
    }
    for (size_t byte = 0; byte < byte_tokens_.size(); ++byte)
      byte_tokens_[byte] = find(fmt::format("<0x{:02X}>", byte));
  }

  void encode(std::string_view text, bool starts_text, std::vector<TokenId>& tokens) const override {
    std::string marked(wants_prefix(text, starts_text) ? kSpaceMark : "");
    for (const char& byte : text) marked += byte == ' ' ? kSpaceMark : std::string_view(&byte, 1);

    PieceMerger merger;
    std::string merge;
    const auto cost = [&](std::string_view pair, size_t left_size) -> std::optional<float> {
      const std::optional<TokenId> token = find_text_token(pair);
      if (!token) return std::nullopt;
      if (vocabulary().merges.empty()) return -vocabulary().scores[*token];
      return merge_ranks_.find(merge.assign(pair).insert(left_size, 1, ' '));
    };
    WordMemo memo;
    for (std::string_view rest = marked; !rest.empty();) {
      const std::string_view word = first_word(rest);
      memo.append(word, tokens, [&] {
        merger.merge(word, cost, [&](std::string_view piece) { append_piece(piece, tokens); });
      });
      rest.remove_prefix(word.size());
    }
  }

  std::string bytes(TokenId token) const override {
    std::string text = vocabulary().tokens[token];
    const TokenKind kind = vocabulary().kinds[token];
    if (uint8_t byte = 0; kind == TokenKind::kByte && text.starts_with("<0x")) {
      std::from_chars(text.data() + 3, text.data() + text.size(), byte, 16);
      return {static_cast<char>(byte)};
    }
    if (kind == TokenKind::kControl) return text;
    for (size_t at = 0; (at = text.find(kSpaceMark, at)) != std::string::npos;)
      text.replace(at, kSpaceMark.size(), " ");
    return text;
  }

  ByteShares least_tokens_per_byte() const override {
    // Without byte fallback, a run of any length may be one unknown token.
    if (std::ranges::count(byte_tokens_, std::optional<TokenId>()) > 0) return {};
    ByteShares shares = least_tokens_per_spelled_byte();
    shares[' '] = sum_of(shares, kSpaceMark);
    return shares;
  }

 private:
  bool wants_prefix(std::string_view text, bool starts_text) const {
    const bool missing = !text.starts_with(' ') && !text.starts_with(kSpaceMark);
    switch (vocabulary().space_prefix) {
      case SpacePrefix::kNever:
        return false;
      case SpacePrefix::kAlways:
        return true;
      case SpacePrefix::kWhereMissing:
        return missing;
      case SpacePrefix::kFirstIfMissing:
        return missing && starts_text;
    }
    return false;
  }

  // SentencePiece merges the text as a whole. Word by word is faster, and the same where no token spans
  // words.
  std::string_view first_word(std::string_view text) const {
    size_t end = next_word_start(text, 0);
    while (end < text.size() && may_join_next_word_[static_cast<uint8_t>(text[end - 1])])
      end = next_word_start(text, end);
    return text.substr(0, end);
  }

  void append_piece(std::string_view piece, std::vector<TokenId>& tokens) const {
    if (const std::optional<TokenId> token = find_text_token(piece)) return tokens.push_back(*token);
    if (std::all_of(piece.begin(), piece.end(),
                    [&](uint8_t byte) { return byte_tokens_[byte].has_value(); })) {
      for (const uint8_t byte : piece) tokens.push_back(*byte_tokens_[byte]);
    } else if (const auto unknown = vocabulary().unknown;
               unknown && (tokens.empty() || tokens.back() != unknown)) {
      tokens.push_back(*unknown);
    }
  }

  StringIndex merge_ranks_;
  std::array<bool, 256> may_join_next_word_{};  // [a word's last byte]
  std::array<std::optional<TokenId>, 256> byte_tokens_;
};

}  // namespace

std::unique_ptr<TextCodec> make_sentence_piece_codec(const Vocabulary& vocabulary,
                                                     const StringIndex& spellings) {
  return std::make_unique<SentencePieceCodec>(vocabulary, spellings);
}

}  // namespace ruddle
