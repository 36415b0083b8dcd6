// WordPiece with BERT's normalization, as Hugging Face's tokenizers library does both.
#include <utf8proc.h>

#include <algorithm>
#include <set>
#include <utility>

#include "text/text_codec.h"
#include "text/unicode.h"

namespace ruddle {
namespace {

constexpr std::string_view kSpaceMark = "\u2581";
constexpr int kMostWordCharacters = 100;  // A longer word is unknown.

constexpr std::pair<char32_t, char32_t> kIdeographs[] = {
    {0x3400, 0x4DBF},   {0x4E00, 0x9FFF},   {0xF900, 0xFAFF},  {0x20000, 0x2A6DF},
    {0x2A700, 0x2B81F}, {0x2B920, 0x2CEAF}, {0x2F800, 0x2FA1F}};

utf8proc_category_t category_of(char32_t code) { return utf8proc_category(static_cast<int32_t>(code)); }

bool is_dropped(char32_t code) {
  if (code == '\t' || code == '\n' || code == '\r') return false;
  const utf8proc_category_t category = category_of(code);
  return code == kReplacementCharacter || category == UTF8PROC_CATEGORY_CC ||
         category == UTF8PROC_CATEGORY_CF || category == UTF8PROC_CATEGORY_CO;
}

// Punctuation, which includes ASCII's symbols, and Chinese characters.
bool is_word_by_itself(char32_t code) {
  const utf8proc_category_t category = category_of(code);
  if (category >= UTF8PROC_CATEGORY_PC &&
      category <= (code < 0x80 ? UTF8PROC_CATEGORY_SO : UTF8PROC_CATEGORY_PO))
    return true;
  return std::ranges::any_of(kIdeographs,
                             [&](const auto& range) { return code >= range.first && code <= range.second; });
}

bool starts_character(char byte) { return (static_cast<uint8_t>(byte) & 0xC0) != 0x80; }

class WordPieceCodec final : public TextCodec {
 public:
  WordPieceCodec(const Vocabulary& vocabulary, const StringIndex& spellings)
      : TextCodec(vocabulary, spellings) {
    for (TokenId id = 0; id < vocabulary.size(); ++id) {
      if (vocabulary.kinds[id] == TokenKind::kUserDefined && !vocabulary.tokens[id].empty())
        added_sizes_.insert(vocabulary.tokens[id].size());
      longest_token_ = std::max(longest_token_, vocabulary.tokens[id].size());
    }
  }

  void encode(std::string_view text, bool /*starts_text*/, std::vector<TokenId>& tokens) const override {
    const std::string normal = normalize(text);
    const std::string_view all = normal;
    size_t start = 0;
    for (size_t at = 0; at < all.size();) {
      const Utf8Char next = read_utf8(all, at);
      const std::optional<TokenId> added = added_token_starting(all.substr(at));
      const size_t size = added ? vocabulary().tokens[*added].size() : next.size;
      if (added || next.code == ' ' || is_word_by_itself(next.code)) {
        encode_word(all.substr(start, at - start), tokens);
        if (added) {
          tokens.push_back(*added);
        } else if (next.code != ' ') {
          encode_word(all.substr(at, size), tokens);
        }
        start = at + size;
      }
      at += size;
    }
    encode_word(all.substr(start), tokens);
  }

  std::string bytes(TokenId token) const override {
    const std::string& text = vocabulary().tokens[token];
    return text.starts_with(kSpaceMark) ? ' ' + text.substr(kSpaceMark.size()) : text;
  }

 private:
  std::string normalize(std::string_view text) const {
    constexpr char32_t kDottedCapitalI = 0x130, kDotAbove = 0x307;
    const bool strips = vocabulary().strip_accents, lowers = vocabulary().lowercase;
    std::string normal;
    const auto append = [&](char32_t code) {
      if (is_dropped(code) || (strips && category_of(code) == UTF8PROC_CATEGORY_MN)) return;
      if (is_white_space(code)) code = ' ';
      append_utf8(normal, lowers ? utf8proc_tolower(static_cast<int32_t>(code)) : code);
      if (lowers && code == kDottedCapitalI)
        append_utf8(normal, kDotAbove);  // The only one that becomes two.
    };
    if (strips) {
      for (const char32_t code : normalize_nfd(text)) append(code);
    } else {
      for (size_t at = 0; at < text.size(); at += read_utf8(text, at).size) append(read_utf8(text, at).code);
    }
    return normal;
  }

  // Words that a fine-tune has added match in normalized text too.
  std::optional<TokenId> added_token_starting(std::string_view text) const {
    for (const size_t size : added_sizes_) {
      const std::optional<TokenId> token = find(text.substr(0, size));
      if (token && vocabulary().kinds[*token] == TokenKind::kUserDefined) return token;
    }
    return std::nullopt;
  }

  // The longest pieces first. If some part has none, the whole word is unknown.
  void encode_word(std::string_view word, std::vector<TokenId>& tokens) const {
    if (word.empty()) return;
    if (std::ranges::count_if(word, starts_character) > kMostWordCharacters)
      return tokens.push_back(*vocabulary().unknown);
    const size_t before = tokens.size();
    const std::string marked = std::string(kSpaceMark).append(word);
    for (std::string_view rest = marked; !rest.empty();) {
      const std::optional<TokenId> piece = longest_piece(rest, /*starts_word=*/tokens.size() == before);
      if (!piece) {
        tokens.resize(before);
        return tokens.push_back(*vocabulary().unknown);
      }
      tokens.push_back(*piece);
      rest.remove_prefix(vocabulary().tokens[*piece].size());
    }
  }

  std::optional<TokenId> longest_piece(std::string_view text, bool starts_word) const {
    // A space mark that is part of the text starts no word.
    if (!starts_word && text.starts_with(kSpaceMark)) text = text.substr(0, kSpaceMark.size());
    text = text.substr(0, longest_token_);
    for (size_t size = text.size(); size > (starts_word ? kSpaceMark.size() : 0); --size) {
      if (const std::optional<TokenId> token = find_text_token(text.substr(0, size))) return token;
    }
    return std::nullopt;
  }

  std::set<size_t, std::greater<>> added_sizes_;
  size_t longest_token_ = 0;
};

}  // namespace

std::unique_ptr<TextCodec> make_word_piece_codec(const Vocabulary& vocabulary, const StringIndex& spellings) {
  return std::make_unique<WordPieceCodec>(vocabulary, spellings);
}

}  // namespace ruddle
