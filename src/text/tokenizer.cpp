#include "text/tokenizer.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <numeric>
#include <set>
#include <utility>

#include "base/error.h"
#include "text/detokenizer.h"
#include "text/string_index.h"
#include "text/text_codec.h"
#include "text/unicode.h"

namespace ruddle {
namespace {

// Offsets within a word are 32-bit, and spelling a text can triple it.
constexpr size_t kMaxTextBytes = size_t{1} << 30;

// A token that is found by its spelling before the text around it is merged.
struct SpecialToken {
  std::string text;
  TokenId id;
  bool is_control;
  bool strips_left;
  bool strips_right;
};

class SpecialTokens {
 public:
  SpecialTokens(const Vocabulary& vocabulary, const TextCodec& codec) {
    const std::set<TokenId> left(vocabulary.strip_left.begin(), vocabulary.strip_left.end());
    const std::set<TokenId> right(vocabulary.strip_right.begin(), vocabulary.strip_right.end());
    for (TokenId id = 0; id < vocabulary.size(); ++id) {
      const TokenKind kind = vocabulary.kinds[id];
      const bool is_control = kind == TokenKind::kControl || kind == TokenKind::kUnknown;
      if ((!is_control && kind != TokenKind::kUserDefined) || vocabulary.tokens[id].empty()) continue;
      sorted_.push_back({codec.bytes(id), id, is_control, left.contains(id), right.contains(id)});
      starts_token_[static_cast<uint8_t>(sorted_.back().text[0])] = true;
    }
    std::sort(sorted_.begin(), sorted_.end(), [](const auto& a, const auto& b) { return a.text < b.text; });
  }

  // The longest token that `text` starts with and `allowed(token)` accepts, or null.
  template <class Allowed>
  const SpecialToken* longest_prefix(std::string_view text, const Allowed& allowed) const {
    if (!starts_token_[static_cast<uint8_t>(text[0])]) return nullptr;
    const SpecialToken* longest = nullptr;
    auto first = sorted_.begin();
    auto last = sorted_.end();
    // [first, last) are the tokens that are longer than `depth` and agree with the text that far.
    for (size_t depth = 0; depth < text.size() && first != last; ++depth) {
      const auto byte = static_cast<uint8_t>(text[depth]);
      const auto byte_of = [&](const SpecialToken& token) { return static_cast<uint8_t>(token.text[depth]); };
      first = std::partition_point(first, last, [&](const auto& token) { return byte_of(token) < byte; });
      last = std::partition_point(first, last, [&](const auto& token) { return byte_of(token) == byte; });
      for (; first != last && first->text.size() == depth + 1; ++first) {
        if (allowed(*first)) longest = &*first;
      }
    }
    return longest;
  }

 private:
  std::vector<SpecialToken> sorted_;
  std::array<bool, 256> starts_token_{};
};

std::unique_ptr<TextCodec> make_codec(const Vocabulary& vocabulary, const StringIndex& spellings) {
  if (vocabulary.model == TokenizerModel::kBytePairs) return make_byte_pair_codec(vocabulary, spellings);
  if (vocabulary.model == TokenizerModel::kWordPiece) return make_word_piece_codec(vocabulary, spellings);
  return make_sentence_piece_codec(vocabulary, spellings);
}

}  // namespace

struct Tokenizer::Tables {
  Vocabulary vocabulary;
  StringIndex spellings{vocabulary.tokens};
  std::unique_ptr<TextCodec> codec = make_codec(vocabulary, spellings);
  SpecialTokens special_tokens{vocabulary, *codec};

  explicit Tables(Vocabulary source) : vocabulary(std::move(source)) {}

  // Calls `on_special(token)` and, with the normalized text around those, `on_plain(text, starts_text)`.
  template <class OnPlain, class OnSpecial>
  void for_each_part(const MarkedText& text, bool parse_control, const OnPlain& on_plain,
                     const OnSpecial& on_special) const {
    const std::string_view all = text.str();
    if (all.size() > kMaxTextBytes) {
      fail("a text of {} bytes is over the tokenizer's limit of {}; split it", all.size(), kMaxTextBytes);
    }
    size_t done = 0;
    const auto give_plain = [&](std::string_view plain) {
      if (!plain.empty())
        on_plain(vocabulary.nfc ? std::string_view(normalize_nfc(plain)) : plain, done == 0);
    };
    for (size_t at = 0; at < all.size();) {
      const SpecialToken* special = special_tokens.longest_prefix(all.substr(at), [&](const auto& token) {
        return !token.is_control || (parse_control && !text.touches_user_text({at, at + token.text.size()}));
      });
      if (special == nullptr) {
        ++at;
        continue;
      }
      std::string_view before = all.substr(done, at - done);
      if (special->strips_left) before.remove_suffix(trailing_space(before));
      give_plain(before);
      on_special(special->id);
      at += special->text.size();
      if (special->strips_right) at += leading_space(all.substr(at));
      done = at;
    }
    give_plain(all.substr(done));
  }
};

Tokenizer::Tokenizer(Vocabulary vocabulary) : tables_(std::make_unique<Tables>(std::move(vocabulary))) {}
Tokenizer::Tokenizer(Tokenizer&&) noexcept = default;
Tokenizer& Tokenizer::operator=(Tokenizer&&) noexcept = default;
Tokenizer::~Tokenizer() = default;

const Vocabulary& Tokenizer::vocabulary() const { return tables_->vocabulary; }

std::optional<TokenId> Tokenizer::find(std::string_view spelling) const {
  return tables_->spellings.find(spelling);
}

std::vector<TokenId> Tokenizer::encode(std::string_view text, EncodeOptions options) const {
  return encode(MarkedText(std::string(text)), options);
}

std::vector<TokenId> Tokenizer::encode(const MarkedText& text, EncodeOptions options) const {
  std::vector<TokenId> tokens;
  tables_->for_each_part(
      text, options.parse_control,
      [&](std::string_view plain, bool starts_text) { tables_->codec->encode(plain, starts_text, tokens); },
      [&](TokenId special) { tokens.push_back(special); });

  const std::optional<TokenId> bos = vocabulary().bos;
  // A chat template may bring a BOS. What is embedded has no template, and always gets both ends.
  const bool has_bos = !vocabulary().add_eos && !tokens.empty() && tokens.front() == bos;
  if (options.add_bos && vocabulary().add_bos && bos && !has_bos) tokens.insert(tokens.begin(), *bos);
  if (options.add_bos && vocabulary().add_eos) tokens.push_back(*vocabulary().eos);
  return tokens;
}

size_t Tokenizer::fewest_tokens(const MarkedText& text) const {
  const TextCodec::ByteShares shares = tables_->codec->least_tokens_per_byte();
  std::array<size_t, 256> counts{};
  size_t specials = 0;
  const auto count_bytes = [&](std::string_view plain, bool /*starts_text*/) {
    for (const uint8_t byte : plain) ++counts[byte];
  };
  tables_->for_each_part(text, /*parse_control=*/true, count_bytes, [&](TokenId) { ++specials; });
  return specials +
         static_cast<size_t>(std::inner_product(counts.begin(), counts.end(), shares.begin(), 0.0));
}

std::string Tokenizer::bytes(TokenId token, bool show_control) const {
  if (token < 0 || token >= vocabulary().size()) {
    fail("token id {} is not in the vocabulary; use ids from 0 to {}", token, vocabulary().size() - 1);
  }
  const TokenKind kind = vocabulary().kinds[token];
  const bool hidden =
      kind == TokenKind::kControl || kind == TokenKind::kUnknown || kind == TokenKind::kUnused;
  return hidden && !show_control ? std::string() : tables_->codec->bytes(token);
}

std::string Tokenizer::decode(std::span<const TokenId> tokens, DecodeOptions options) const {
  Detokenizer detokenizer(*this, options);
  std::string text;
  for (const TokenId token : tokens) text += detokenizer.push(token);
  return text + detokenizer.finish();
}

}  // namespace ruddle
