// Python's string algorithms. They count in characters, and keep track of the bytes that a user wrote.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "text/jinja/limits.h"
#include "text/jinja/value.h"
#include "text/unicode.h"

namespace ruddle::jinja {

// Calls `visit(ByteRange, char32_t)`.
template <class Visit>
void for_each_character(std::string_view text, const Visit& visit) {
  constexpr size_t kCharactersPerStep = 8;
  Budget::spend(text.size() / kCharactersPerStep);
  for (size_t offset = 0; offset < text.size();) {
    const Utf8Char next = read_utf8(text, offset);
    visit(ByteRange{offset, offset + next.size}, next.code);
    offset += next.size;
  }
}

// Copies `text` to `result`, except where `substitute(char32_t)` returns a std::string that isn't empty.
template <class Substitute>
void append_translated(MarkedText& result, const MarkedText& text, const Substitute& substitute) {
  size_t done = 0;
  for_each_character(text.str(), [&](ByteRange range, char32_t code) {
    const std::string replacement = substitute(code);
    if (replacement.empty()) return;
    result.append(text, {done, range.begin});
    result.append(replacement, text.touches_user_text(range));
    check_text_size(result.size());
    done = range.end;
  });
  result.append(text, {done, text.size()});
}

bool is_space(char32_t code);
bool is_letter(char32_t code);
bool is_digit(char32_t code);
bool is_upper(char32_t code);
bool is_lower(char32_t code);
bool is_printable(char32_t code);
// Whether the text has cased letters, and all are of that case.
bool is_upper(std::string_view text);
bool is_lower(std::string_view text);

size_t count_characters(std::string_view text);
MarkedText slice_characters(const MarkedText& text, size_t first, size_t last);
// Byte offsets, or npos.
size_t find_text(std::string_view text, std::string_view part, size_t start = 0);
size_t find_last_text(std::string_view text, std::string_view part);

enum class Side { kLeft, kRight, kBoth };

// What is left without the leading and trailing `characters`, by default white space.
ByteRange stripped_range(std::string_view text, Side side, std::optional<std::string_view> characters = {});
MarkedText strip(const MarkedText& text, Side side, const Value& characters);
// `side` is where the fill goes.
MarkedText pad(const MarkedText& text, int64_t width, const MarkedText& fill, Side side);

// At most `limit` cuts, taken from `side`; a negative limit means all. A separator of none is white space.
List split(const MarkedText& text, const Value& separator, int64_t limit, Side side = Side::kLeft);
List split_lines(const MarkedText& text, bool keep_ends);
MarkedText join(const List& items, const MarkedText& separator);
MarkedText replace(const MarkedText& text, std::string_view old_part, const MarkedText& new_part,
                   int64_t limit);

enum class Casing {
  kUpper,
  kLower,
  kSentence,
  kPythonTitle,  // A word begins after anything but a cased letter.
  kJinjaTitle,   // A word begins after white space, a hyphen or an opening bracket.
};

MarkedText change_case(const MarkedText& text, Casing casing);
MarkedText escape_html(const MarkedText& text);

}  // namespace ruddle::jinja
