#include "text/grammar/token_index.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "text/tokenizer.h"
#include "text/unicode.h"

namespace ruddle::grammar {
namespace {

constexpr size_t kMostTokenBytes = 4096;  // A longer one counts as textless.
constexpr uint8_t kNotPlain = 255;

// Also left out: DEL, which common JSON grammars refuse, and the line separators, which a pattern's dot does.
const CharSet kPlainChars =
    CharSet({{0, 0x1F}, {'"', '"'}, {'\\', '\\'}, {0x7F, 0x7F}, {0x2028, 0x2029}}).complement();

uint8_t count_plain_chars(std::string_view bytes) {
  uint8_t count = 0;
  for (size_t offset = 0; offset < bytes.size();) {
    const Utf8Char next = read_utf8(bytes, offset);
    if (!next.valid || !kPlainChars.contains(next.code) || ++count > TokenIndex::kMostPlainChars)
      return kNotPlain;
    offset += next.size;
  }
  return count;
}

}  // namespace

TokenIndex::TokenIndex(const Tokenizer& tokenizer)
    : plain_spellings(utf8_spellings(kPlainChars)), starts_{0} {
  const int count = tokenizer.vocabulary().size();
  textless = everything = TokenMask(ceil_div(count, 32));
  plain_up_to.assign(kMostPlainChars + 1, textless);
  std::vector<TokenId> plain, other;
  std::vector<uint8_t> chars(count);
  for (TokenId token = 0; token < count; ++token) {
    std::string own = tokenizer.bytes(token);
    if (own.size() > kMostTokenBytes) own.clear();
    text_ += own;
    starts_.push_back(static_cast<uint32_t>(text_.size()));
    longest_token = std::max<uint32_t>(longest_token, own.size());
    chars[token] = count_plain_chars(own);
    set_bit(everything, token);
    if (own.empty()) {
      set_bit(textless, token);
    } else if (chars[token] == kNotPlain) {
      other.push_back(token);
    } else {
      plain.push_back(token);
      set_bit(plain_up_to[chars[token]], token);
    }
  }
  for (int most = 1; most <= kMostPlainChars; ++most) {
    for (size_t word = 0; word < everything.size(); ++word)
      plain_up_to[most][word] |= plain_up_to[most - 1][word];
  }
  plain_trie = make_trie(std::move(plain), chars);
  other_trie = make_trie(std::move(other), chars);
}

std::vector<TrieNode> TokenIndex::make_trie(std::vector<TokenId> tokens,
                                            const std::vector<uint8_t>& chars) const {
  std::ranges::sort(tokens, {}, [&](TokenId token) { return bytes(token); });
  std::vector<TrieNode> trie;
  std::vector<uint32_t> path;
  const auto climb_to = [&](size_t depth) {
    for (; path.size() > depth; path.pop_back()) trie[path.back()].skip = static_cast<uint32_t>(trie.size());
  };
  std::string_view previous;
  for (const TokenId token : tokens) {
    const std::string_view own = bytes(token);
    const size_t shared = std::ranges::mismatch(own, previous).in1 - own.begin();
    climb_to(std::min(shared, own.size() - 1));
    while (path.size() < own.size()) {
      trie.push_back({-1, 0, static_cast<uint16_t>(path.size()), static_cast<uint8_t>(own[path.size()]), 0});
      path.push_back(static_cast<uint32_t>(trie.size() - 1));
    }
    trie.back().token = token;
    for (const uint32_t node : path) trie[node].most_chars = std::max(trie[node].most_chars, chars[token]);
    previous = own;
  }
  climb_to(0);
  return trie;
}

}  // namespace ruddle::grammar
