#include "text/reply/lookahead.h"

#include <algorithm>

#include "base/strings.h"
#include "text/reply/tool.h"

namespace ruddle {
namespace {

constexpr size_t kLongestName = 256;

bool is_word_byte(char c) {
  return static_cast<unsigned char>(c) > ' ' &&
         std::string_view("\"\\<>[]{},`").find(c) == std::string_view::npos;
}

}  // namespace

bool is_tool_name(std::string_view name) {
  return !name.empty() && name.size() <= kLongestName && std::ranges::all_of(name, is_word_byte);
}

void JsonExtent::push(char c) {
  if (escaped_) {
    escaped_ = false;
  } else if (c == '"') {
    in_string_ = !in_string_;
  } else if (in_string_) {
    escaped_ = c == '\\';
  } else if (c == '{' || c == '[') {
    ++depth_;
  } else if (c == '}' || c == ']') {
    --depth_;
  }
}

void JsonExtent::copy(char c, std::string& json) {
  if (in_string_ && !escaped_ && static_cast<unsigned char>(c) < ' ') {
    json += escape_json({&c, 1});
  } else {
    json += c;
  }
  push(c);
}

bool Lookahead::has(size_t offset) {
  if (offset >= text_.size() && !complete_) starved_ = true;
  return offset < text_.size();
}

size_t Lookahead::after_space() {
  size_t at = position_;
  while (has(at) && is_space(text_[at])) ++at;
  return at;
}

bool Lookahead::matches(size_t offset, std::string_view literal) {
  for (const char c : literal) {
    if (!has(offset) || text_[offset] != c) return false;
    ++offset;
  }
  return true;
}

bool Lookahead::at_end() { return !has(after_space()); }

bool Lookahead::sees(std::string_view literal) { return matches(after_space(), literal); }

bool Lookahead::take(std::string_view literal) {
  if (!sees(literal)) return false;
  position_ = after_space() + literal.size();
  return true;
}

std::string_view Lookahead::take_word() {
  const size_t begin = after_space();
  size_t end = begin;
  while (end - begin <= kLongestName && has(end) && is_word_byte(text_[end])) ++end;
  if (end != begin) position_ = end;
  return text_.substr(begin, end - begin);
}

std::optional<std::string_view> Lookahead::take_until(std::string_view terminator) {
  const size_t begin = after_space();
  for (size_t end = begin; end - begin <= kLongestName && has(end) && text_[end] != '\n'; ++end) {
    if (!matches(end, terminator)) continue;
    position_ = end + terminator.size();
    return trimmed(text_.substr(begin, end - begin));
  }
  return std::nullopt;
}

std::optional<std::string_view> Lookahead::take_json() {
  if (!sees("\"") && !sees("{") && !sees("[")) {
    const std::string_view word = take_word();
    return word.empty() ? std::nullopt : std::optional(word);
  }
  const size_t begin = after_space();
  JsonExtent extent;
  for (size_t end = begin; has(end);) {
    if (!extent.in_string() && text_[end] == '<') break;
    extent.push(text_[end++]);
    if (!extent.closed()) continue;
    position_ = end;
    return text_.substr(begin, end - begin);
  }
  return std::nullopt;
}

}  // namespace ruddle
