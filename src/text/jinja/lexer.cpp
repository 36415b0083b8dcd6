#include "text/jinja/lexer.h"

#include <algorithm>
#include <charconv>
#include <optional>

#include "base/printable.h"
#include "text/jinja/strings.h"
#include "text/unicode.h"

namespace ruddle::jinja {
namespace {

constexpr size_t kNotFound = std::string_view::npos;

// Without a byte-order mark, with \n for every line end, and without the last one.
std::string normalize(std::string_view source) {
  constexpr std::string_view kByteOrderMark = "\uFEFF";
  if (source.starts_with(kByteOrderMark)) source.remove_prefix(kByteOrderMark.size());
  std::string text;
  for (size_t i = 0; i < source.size(); ++i) {
    if (source.substr(i, 2) != "\r\n") text += source[i] == '\r' ? '\n' : source[i];
  }
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

bool is_ascii_digit(char32_t code) { return code >= '0' && code <= '9'; }
bool is_name_part(char32_t code) { return is_letter(code) || is_digit(code) || code == '_'; }

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source) {}

  std::vector<Token> run() {
    while (offset_ < source_.size()) {
      const size_t tag = find_tag();
      read_text(tag);
      if (tag == source_.size()) break;
      if (source_[tag + 1] == '#') {
        skip_comment();
      } else if (const std::optional<size_t> close = find_close_of_bare_tag(tag, "raw")) {
        read_raw_block(*close);
      } else {
        read_tag();
      }
    }
    add(Token::Kind::kEnd, "", source_.size());
    return std::move(tokens_);
  }

 private:
  char at(size_t offset) const { return offset < source_.size() ? source_[offset] : '\0'; }
  bool has_at(size_t offset, std::string_view text) const { return source_.substr(offset).starts_with(text); }
  size_t after_sign(size_t offset) const { return offset + (at(offset) == '-' || at(offset) == '+' ? 1 : 0); }

  size_t skip_while(size_t offset, bool (*wanted)(char32_t)) const {
    while (offset < source_.size()) {
      const Utf8Char next = read_utf8(source_, offset);
      if (!wanted(next.code)) break;
      offset += next.size;
    }
    return offset;
  }

  // Offsets never decrease from call to call.
  Location locate(size_t offset) {
    for (; located_ < offset; ++located_) {
      location_ = source_[located_] == '\n' ? Location{location_.line + 1, 1}
                                            : Location{location_.line, location_.column + 1};
    }
    return location_;
  }

  // Adds the token that runs from the current offset to `end`.
  void add(Token::Kind kind, std::string_view text, size_t end) {
    tokens_.push_back({kind, std::string(text), locate(offset_)});
    offset_ = end;
  }

  size_t find_tag() const {
    for (size_t brace = offset_; (brace = source_.find('{', brace)) != kNotFound; ++brace) {
      if (at(brace + 1) == '{' || at(brace + 1) == '%' || at(brace + 1) == '#') return brace;
    }
    return source_.size();
  }

  // If the tag holds just `name`, the offset of its closing delimiter.
  std::optional<size_t> find_close_of_bare_tag(size_t tag, std::string_view name) const {
    const size_t begin = skip_while(after_sign(tag + 2), is_space);
    if (at(tag + 1) != '%' || !has_at(begin, name)) return std::nullopt;
    const size_t close = skip_while(begin + name.size(), is_space);
    return has_at(after_sign(close), "%}") ? std::optional(close) : std::nullopt;
  }

  // The text up to a tag, less the white space that the tag takes away.
  void read_text(size_t tag) {
    std::string_view text = source_.substr(offset_, tag - offset_);
    const size_t content_end = stripped_range(text, Side::kRight).end;
    if (at(tag + 2) == '-') {
      text = text.substr(0, content_end);
    } else if (tag < source_.size() && at(tag + 1) != '{' && at(tag + 2) != '+') {
      const size_t line = text.rfind('\n') + 1;
      const bool starts_line = line > 0 || offset_ == 0 || source_[offset_ - 1] == '\n';
      if (starts_line && content_end <= line) text = text.substr(0, line);
    }
    if (!text.empty()) add(Token::Kind::kText, text, tag);
    offset_ = tag;
  }

  // Moves past a closing delimiter with its optional sign, and the white space that it takes away.
  void pass_close(size_t close, bool trims_line_end) {
    offset_ = after_sign(close) + 2;
    if (at(close) == '-') {
      offset_ = skip_while(offset_, is_space);
    } else if (trims_line_end && at(close) != '+' && at(offset_) == '\n') {
      ++offset_;
    }
  }

  void skip_comment() {
    const size_t body = after_sign(offset_ + 2);
    const size_t close = source_.find("#}", body);
    if (close == kNotFound) fail_at(locate(offset_), "the comment is never closed");
    pass_close(close > body && after_sign(close - 1) == close ? close - 1 : close, true);
  }

  void read_raw_block(size_t opening_close) {
    const Location start = locate(offset_);
    pass_close(opening_close, false);
    for (size_t tag = offset_; (tag = source_.find("{%", tag)) != kNotFound; ++tag) {
      if (const std::optional<size_t> close = find_close_of_bare_tag(tag, "endraw")) {
        read_text(tag);
        return pass_close(*close, true);
      }
    }
    fail_at(start, "'raw' is never closed");
  }

  void read_tag() {
    const bool is_block = source_[offset_ + 1] == '%';
    const std::string_view close = is_block ? "%}" : "}}";
    const Location start = locate(offset_);
    add(Token::Kind::kSymbol, source_.substr(offset_, 2), after_sign(offset_ + 2));
    open_braces_ = 0;
    while ((offset_ = skip_while(offset_, is_space)) < source_.size()) {
      if ((is_block || open_braces_ == 0) && has_at(after_sign(offset_), close)) {
        add(Token::Kind::kSymbol, close, offset_);
        return pass_close(offset_, is_block);
      }
      read_token();
    }
    fail_at(start, "the tag is never closed with {}", close);
  }

  void read_token() {
    const char first = source_[offset_];
    if (first == '"' || first == '\'') return read_string();
    if (is_ascii_digit(first)) return read_number();
    if (const size_t end = skip_while(offset_, is_name_part); end > offset_) {
      return add(Token::Kind::kName, source_.substr(offset_, end - offset_), end);
    }
    for (const std::string_view pair : {"==", "!=", "<=", ">=", "//", "**"}) {
      if (has_at(offset_, pair)) return add(Token::Kind::kSymbol, pair, offset_ + 2);
    }
    const std::string_view symbol = source_.substr(offset_, read_utf8(source_, offset_).size);
    if (std::string_view("+-*/%~<>=.,:|()[]{}").find(symbol) == kNotFound) {
      fail_at(locate(offset_), "unexpected character '{}'", printable(symbol));
    }
    open_braces_ += first == '{' ? 1 : first == '}' ? -1 : 0;
    add(Token::Kind::kSymbol, symbol, offset_ + 1);
  }

  void read_number() {
    const auto digits_end = [&](size_t from) {
      return skip_while(from, [](char32_t code) { return is_ascii_digit(code) || code == '_'; });
    };
    const size_t whole_end = digits_end(offset_);
    size_t end = whole_end;
    // After a dot, as in pairs.0.1, digits are an index.
    if (source_[offset_ - 1] != '.') {
      if (at(end) == '.' && is_ascii_digit(at(end + 1))) end = digits_end(end + 1);
      if ((at(end) == 'e' || at(end) == 'E') && is_ascii_digit(at(after_sign(end + 1))))
        end = digits_end(after_sign(end + 1));
    }
    std::string digits(source_.substr(offset_, end - offset_));
    std::erase(digits, '_');
    add(end == whole_end ? Token::Kind::kInteger : Token::Kind::kFloat, digits, end);
  }

  void read_string() {
    std::string text;
    size_t next = offset_ + 1;
    while (at(next) != source_[offset_]) {
      if (next >= source_.size()) fail_at(locate(offset_), "the string is never closed");
      if (source_[next] == '\\') {
        next = read_escape(next + 1, text);
      } else {
        text += source_[next++];
      }
    }
    add(Token::Kind::kString, text, next + 1);
  }

  // `offset` is just after the backslash. Returns the offset after the escape.
  size_t read_escape(size_t offset, std::string& text) {
    constexpr std::string_view kLetters = "abfnrtv\\'\"";
    constexpr std::string_view kMeanings = "\a\b\f\n\r\t\v\\'\"";
    const char letter = at(offset);
    if (letter == '\n') return offset + 1;
    if (const size_t index = kLetters.find(letter); index != kNotFound) {
      text += kMeanings[index];
      return offset + 1;
    }
    const bool is_octal = letter >= '0' && letter <= '7';
    const size_t width = is_octal ? 3 : letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
    if (width == 0) {
      text += '\\';
      return offset;
    }
    const std::string_view digits = source_.substr(is_octal ? offset : offset + 1, width);
    uint32_t code = 0;
    const char* end =
        std::from_chars(digits.data(), digits.data() + digits.size(), code, is_octal ? 8 : 16).ptr;
    if ((!is_octal && static_cast<size_t>(end - digits.data()) != width) || code > 0x10FFFF) {
      fail_at(locate(offset - 1), "the escape \\{}{} is no character", letter, printable(digits));
    }
    append_utf8(text, code);
    return end - source_.data();
  }

  std::string_view source_;
  size_t offset_ = 0;
  int open_braces_ = 0;  // Within a dict, }} doesn't close the tag.
  size_t located_ = 0;
  Location location_;  // Of located_.
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> lex(std::string_view source) { return Lexer(normalize(source)).run(); }

}  // namespace ruddle::jinja
