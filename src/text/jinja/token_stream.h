#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/printable.h"
#include "text/jinja/lexer.h"
#include "text/jinja/limits.h"

namespace ruddle::jinja {

// The parsers' place in the tokens. A "word" is a name or a symbol.
class TokenStream {
 public:
  explicit TokenStream(std::vector<Token> tokens) : tokens_(std::move(tokens)) {}

  const Token& peek(size_t ahead = 0) const { return tokens_[std::min(next_ + ahead, tokens_.size() - 1)]; }
  Location location() const { return peek().location; }

  const Token& take() {
    const Token& token = peek();
    ++next_;
    return token;
  }

  bool sees(Token::Kind kind) const { return peek().kind == kind; }

  bool sees(std::string_view word, size_t ahead = 0) const {
    const Token& token = peek(ahead);
    return (token.kind == Token::Kind::kName || token.kind == Token::Kind::kSymbol) && token.text == word;
  }

  bool sees_any(std::initializer_list<std::string_view> words, size_t ahead = 0) const {
    return std::any_of(words.begin(), words.end(), [&](std::string_view word) { return sees(word, ahead); });
  }

  bool skip(std::string_view word) {
    const bool seen = sees(word);
    if (seen) take();
    return seen;
  }

  void expect(std::string_view word) {
    if (!skip(word)) fail_expecting(fmt::format("'{}'", word));
  }

  std::string expect_name() {
    if (!sees(Token::Kind::kName)) fail_expecting("a name");
    return take().text;
  }

  // Calls `parse_item()` for each item of a list with commas, up to and including `close`.
  template <class ParseItem>
  void parse_list(std::string_view close, const ParseItem& parse_item) {
    while (!skip(close)) {
      parse_item();
      if (!skip(",")) return expect(close);
    }
  }

  // Held by each parse function that may recurse.
  Descent descend() {
    if (depth_ == kMaxNesting)
      fail_at(location(), "the source nests deeper than the limit of {}", kMaxNesting);
    return Descent(depth_);
  }

  [[noreturn]] void fail_expecting(std::string_view expected) const {
    if (sees(Token::Kind::kEnd)) fail_at(location(), "expected {}, but the template ends", expected);
    fail_at(location(), "expected {}, found '{}'", expected, printable(peek().text));
  }

 private:
  std::vector<Token> tokens_;
  size_t next_ = 0;
  int depth_ = 0;
};

}  // namespace ruddle::jinja
