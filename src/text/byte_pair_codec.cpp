// Byte-level BPE, as GPT-2 introduced it.
#include <array>
#include <cstdint>

#include "text/piece_merger.h"
#include "text/pre_tokenizer.h"
#include "text/text_codec.h"
#include "text/unicode.h"
#include "text/word_splitter.h"

namespace ruddle {
namespace {

// Tokens spell each byte as one visible character: itself if it is one, otherwise the next from U+0100.
struct ByteAlphabet {
  static constexpr int kInvisibleBytes = 68;

  std::array<char32_t, 256> letter_of_byte{};
  std::array<int16_t, 256 + kInvisibleBytes> byte_of_letter{};  // -1 where a code is no letter

  constexpr ByteAlphabet() {
    byte_of_letter.fill(-1);
    char32_t spare = 256;
    for (int16_t byte = 0; byte < 256; ++byte) {
      const bool visible = (byte > ' ' && byte <= '~') || (byte > 0xA0 && byte != 0xAD);
      letter_of_byte[byte] = visible ? byte : spare++;
      byte_of_letter[letter_of_byte[byte]] = byte;
    }
  }
};

constexpr ByteAlphabet kAlphabet;

class BytePairCodec final : public TextCodec {
 public:
  BytePairCodec(const Vocabulary& vocabulary, const StringIndex& spellings)
      : TextCodec(vocabulary, spellings),
        merge_ranks_(vocabulary.merges),
        splitter_(vocabulary.pre_tokenizer->patterns) {
    for (size_t byte = 0; byte < letters_.size(); ++byte) {
      append_utf8(letters_[byte], kAlphabet.letter_of_byte[byte]);
      const std::optional<TokenId> token = find(letters_[byte]);
      if (!token || vocabulary.kinds[*token] != TokenKind::kNormal) letters_[byte].clear();
    }
  }

  void encode(std::string_view text, bool /*starts_text*/, std::vector<TokenId>& tokens) const override {
    Scratch scratch;
    WordMemo memo;
    const auto encode_one = [&](std::string_view word) {
      memo.append(word, tokens, [&] { encode_word(word, scratch, tokens); });
    };
    while (!text.empty()) {
      const size_t valid = valid_utf8_prefix(text);
      const size_t size = valid > 0 ? valid : read_utf8(text, 0).size;
      if (valid > 0) {
        splitter_.split(text.substr(0, size), encode_one);
      } else {
        encode_one(text.substr(0, size));
      }
      text.remove_prefix(size);
    }
  }

  std::string bytes(TokenId token) const override {
    const std::string& spelling = vocabulary().tokens[token];
    if (vocabulary().kinds[token] != TokenKind::kNormal) return spelling;
    std::string result;
    for (size_t offset = 0; offset < spelling.size();) {
      const Utf8Char letter = read_utf8(spelling, offset);
      // An added token that the file calls normal is spelled as plain text.
      if (letter.code >= kAlphabet.byte_of_letter.size() || kAlphabet.byte_of_letter[letter.code] < 0)
        return spelling;
      result += static_cast<char>(kAlphabet.byte_of_letter[letter.code]);
      offset += letter.size;
    }
    return result;
  }

  ByteShares least_tokens_per_byte() const override {
    const ByteShares spelled = least_tokens_per_spelled_byte();
    ByteShares shares;
    for (size_t byte = 0; byte < shares.size(); ++byte) shares[byte] = sum_of(spelled, letters_[byte]);
    return shares;
  }

 private:
  struct Scratch {
    PieceMerger merger;
    std::string spelling;
    std::string merge;
  };

  void encode_word(std::string_view word, Scratch& scratch, std::vector<TokenId>& tokens) const {
    scratch.spelling.clear();
    for (const uint8_t byte : word) scratch.spelling += letters_[byte];
    if (vocabulary().ignore_merges) {
      if (const std::optional<TokenId> whole = find_text_token(scratch.spelling))
        return tokens.push_back(*whole);
    }
    const auto rank = [&](std::string_view pair, size_t left_size) -> std::optional<float> {
      scratch.merge.assign(pair).insert(left_size, 1, ' ');
      return merge_ranks_.find(scratch.merge);
    };
    scratch.merger.merge(scratch.spelling, rank,
                         [&](std::string_view piece) { append_piece(piece, tokens); });
  }

  void append_piece(std::string_view piece, std::vector<TokenId>& tokens) const {
    if (const std::optional<TokenId> token = find_text_token(piece)) return tokens.push_back(*token);
    // A merge led to no text token, but every letter is one.
    while (!piece.empty()) {
      const size_t size = read_utf8(piece, 0).size;
      tokens.push_back(*find(piece.substr(0, size)));
      piece.remove_prefix(size);
    }
  }

  StringIndex merge_ranks_;
  WordSplitter splitter_;
  // [byte]. Empty for a byte that has no token, which is dropped as Hugging Face drops it.
  std::array<std::string, 256> letters_;
};

}  // namespace

std::unique_ptr<TextCodec> make_byte_pair_codec(const Vocabulary& vocabulary, const StringIndex& spellings) {
  return std::make_unique<BytePairCodec>(vocabulary, spellings);
}

}  // namespace ruddle
