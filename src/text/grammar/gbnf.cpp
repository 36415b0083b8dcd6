#include "text/grammar/gbnf.h"

#include <algorithm>
#include <charconv>

#include "base/printable.h"
#include "text/tokenizer.h"
#include "text/unicode.h"

namespace ruddle::grammar {
namespace {

bool is_alphanumeric(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9');
}

// A rule runs until the next `name ::=`, so a line may break wherever a space may stand.
class GbnfParser {
 public:
  GbnfParser(std::string_view text, const Tokenizer* tokenizer, Rules& rules)
      : text_(text), tokenizer_(tokenizer), rules_(rules) {}

  NodeId parse() {
    skip_space();
    while (at_ < text_.size()) {
      const size_t start = at_;
      const std::string_view name = read_name();
      if (name.empty())
        reject(start, peek() == ')' ? "this ) closes nothing" : "expected the name of a rule");
      skip_space();
      if (!take("::=")) reject(at_, fmt::format("expected ::= after '{}'", printable(name)));
      Rule& rule = rule_named(name, start);
      rule.defined = true;
      rules_.define(rule.node, alternatives(0));
    }
    for (const auto& [name, rule] : by_name_) {
      if (!rule.defined)
        reject(rule.first_mention, fmt::format("the rule '{}' is not defined", printable(name)));
    }
    if (!by_name_.contains("root")) fail("the grammar has no rule named root; add root ::= ...");
    return by_name_.at("root").node;
  }

 private:
  struct Rule {
    NodeId node;
    size_t first_mention;
    bool defined = false;
  };

  [[noreturn]] void reject(size_t offset, std::string_view problem) const {
    const std::string_view before = text_.substr(0, offset), line = before.substr(before.rfind('\n') + 1);
    const auto column = std::ranges::count_if(line, [](char byte) { return (byte & 0xC0) != 0x80; }) + 1;
    fail("the grammar is invalid at line {}, column {}: {}", std::ranges::count(before, '\n') + 1, column,
         problem);
  }

  char peek() const { return at_ < text_.size() ? text_[at_] : '\0'; }

  bool take(std::string_view expected) {
    const bool found = text_.substr(at_).starts_with(expected);
    if (found) at_ += expected.size();
    return found;
  }

  void skip_space() {
    while (true) {
      at_ = std::min(text_.find_first_not_of(" \t\r\n", at_), text_.size());
      if (peek() != '#') return;
      at_ = std::min(text_.find_first_of("\r\n", at_), text_.size());
    }
  }

  std::string_view read_name() {
    const size_t start = at_;
    while (is_alphanumeric(peek()) || peek() == '-' || peek() == '_') ++at_;
    return text_.substr(start, at_ - start);
  }

  Rule& rule_named(std::string_view name, size_t offset) {
    const auto known = by_name_.find(name);
    if (known != by_name_.end()) return known->second;
    return by_name_.emplace(name, Rule{rules_.declare(printable(name)), offset}).first->second;
  }

  bool at_next_rule() {
    const size_t start = at_;
    const bool named = !read_name().empty();
    skip_space();
    const bool found = named && take("::=");
    at_ = start;
    return found;
  }

  NodeId alternatives(int depth) {
    if (depth > kMostNesting)
      reject(at_, fmt::format("parentheses nest deeper than the limit of {}", kMostNesting));
    std::vector<NodeId> options;
    do {
      std::vector<NodeId> parts;
      for (skip_space(); at_ < text_.size() && peek() != '|' && peek() != ')' && !at_next_rule();) {
        parts.push_back(repetitions(symbol(depth)));
      }
      options.push_back(rules_.sequence(parts));
    } while (take("|"));
    return rules_.choice(options);
  }

  NodeId symbol(int depth) {
    const size_t start = at_;
    if (take("\"")) return literal(start);
    if (take("[")) return char_class(start);
    if (take(".")) return rules_.chars(CharSet::all());
    if (take("<") || take("!<")) return tokens(start);
    if (take("(")) {
      const NodeId group = alternatives(depth + 1);
      if (!take(")")) reject(start, "this ( is never closed");
      return group;
    }
    const std::string_view name = read_name();
    if (name.empty())
      reject(start, fmt::format("unexpected '{}'; text goes in double quotes",
                                printable(text_.substr(at_, read_utf8(text_, at_).size))));
    return rule_named(name, start).node;
  }

  NodeId repetitions(NodeId node) {
    while (true) {
      skip_space();
      if (take("*")) {
        node = rules_.repeat(node);
      } else if (take("+")) {
        node = rules_.repeat(node, {1, kUnbounded});
      } else if (take("?")) {
        node = rules_.optional(node);
      } else if (take("{")) {
        node = rules_.repeat(node, counts(at_ - 1));
      } else {
        return node;
      }
    }
  }

  Counts counts(size_t start) {
    const std::optional<int32_t> least = number();
    const bool is_range = take(",");
    const std::optional<int32_t> most = is_range ? number() : least;
    if ((!least && !most) || !take("}")) reject(start, "expected {m}, {m,} or {m,n}");
    if (least && most && *least > *most) reject(start, "the least count is above the greatest");
    return {static_cast<uint32_t>(least.value_or(0)), most ? static_cast<uint32_t>(*most) : kUnbounded};
  }

  std::optional<int32_t> number() {
    skip_space();
    if (peek() < '0' || peek() > '9') return std::nullopt;
    int32_t value = 0;
    const auto [end, error] = std::from_chars(text_.data() + at_, text_.data() + text_.size(), value);
    if (error != std::errc()) reject(at_, "this number is above the limit of 2147483647");
    at_ = end - text_.data();
    skip_space();
    return value;
  }

  // One character of the literal or class that opens at `start`.
  char32_t character(size_t start) {
    if (at_ == text_.size()) reject(start, fmt::format("this {} is never closed", text_[start]));
    if (take("\\") && at_ < text_.size()) return escape();
    if (at_ == text_.size()) return character(start);
    if (take("\r\n")) return '\n';  // However the file was saved.
    const Utf8Char next = read_utf8(text_, at_);
    if (!next.valid) reject(at_, "this is not UTF-8; save the grammar in that encoding");
    at_ += next.size;
    return next.code;
  }

  char32_t escape() {
    const size_t start = at_ - 1;
    const char letter = text_[at_++];
    if (letter == 'n') return '\n';
    if (letter == 'r') return '\r';
    if (letter == 't') return '\t';
    if (letter > ' ' && letter < 0x7F && !is_alphanumeric(letter)) return letter;
    const size_t digits = letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
    if (digits == 0)
      reject(start, R"(unknown escape; use \n, \r, \t, \xXX, \uXXXX, \UXXXXXXXX, or \ before punctuation)");
    uint32_t code = 0;
    const char* first = text_.data() + at_;
    if (std::from_chars(first, first + std::min(digits, text_.size() - at_), code, 16).ptr - first !=
        static_cast<ptrdiff_t>(digits)) {
      reject(start, fmt::format("\\{} needs {} hexadecimal digits", letter, digits));
    }
    at_ += digits;
    return code;
  }

  NodeId literal(size_t start) {
    std::string bytes;
    while (!take("\"")) {
      const size_t offset = at_;
      const char32_t code = character(start);
      if (code > CharSet::kLast || (code >= 0xD800 && code <= 0xDFFF))
        reject(offset, R"(this is no Unicode character; beyond U+FFFF use \UXXXXXXXX)");
      append_utf8(bytes, code);
    }
    return rules_.literal(bytes);
  }

  NodeId char_class(size_t start) {
    const bool negated = take("^");
    std::vector<CharSet::Range> ranges;
    while (!take("]")) {
      const size_t offset = at_;
      const char32_t first = character(start);
      const char32_t last = !text_.substr(at_).starts_with("-]") && take("-") ? character(start) : first;
      if (last < first) reject(offset, "this range ends before it starts");
      if (first <= CharSet::kLast) ranges.push_back({first, std::min(last, CharSet::kLast)});
    }
    const CharSet set(std::move(ranges));
    return rules_.chars(negated ? set.complement() : set);
  }

  NodeId tokens(size_t start) {
    if (tokenizer_ == nullptr) reject(start, "a token can't be named here");
    TokenSet set = {.negated = text_[start] == '!'};
    if (take("[")) {
      do {
        const std::optional<int32_t> first = number(), last = take("-") ? number() : first;
        if (!first || !last || *last < *first) reject(start, "expected token ids, as in <[1000,1005-1010]>");
        if (const int size = tokenizer_->vocabulary().size(); *last >= size) {
          reject(start,
                 fmt::format("token id {} is not in the vocabulary; use ids from 0 to {}", *last, size - 1));
        }
        set.ranges.emplace_back(*first, *last);
      } while (take(","));
      if (!take("]>")) reject(at_, "expected ]>");
    } else {
      const size_t open = at_ - 1, close = text_.find('>', at_);
      if (close == std::string_view::npos) reject(start, "this < is never closed");
      at_ = close + 1;
      const std::string_view spelling = text_.substr(open, at_ - open);
      const std::optional<TokenId> token = tokenizer_->find(spelling);
      if (!token)
        reject(start, fmt::format("{} is not one token of this model; put text in double quotes",
                                  printable(spelling)));
      set.ranges.emplace_back(*token, *token);
    }
    rules_.reserve(set);
    return rules_.tokens(std::move(set));
  }

  std::string_view text_;
  size_t at_ = 0;
  const Tokenizer* tokenizer_;
  Rules& rules_;
  std::map<std::string_view, Rule> by_name_;
};

}  // namespace

NodeId parse_gbnf(std::string_view text, const Tokenizer* tokenizer, Rules& rules) {
  if (text.size() > kMostSourceBytes)
    fail("the grammar has {}, and the limit is {}; shorten it", format_bytes(text.size()),
         format_bytes(kMostSourceBytes));
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  return GbnfParser(text, tokenizer, rules).parse();
}

}  // namespace ruddle::grammar
