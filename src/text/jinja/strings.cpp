#include "text/jinja/strings.h"

#include <utf8proc.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "base/error.h"
#include "text/jinja/printing.h"

namespace ruddle::jinja {
namespace {

constexpr size_t kNotFound = std::string_view::npos;

utf8proc_category_t category(char32_t code) { return utf8proc_category(static_cast<int32_t>(code)); }

bool is_one_of(char32_t code, std::u32string_view codes) { return codes.find(code) != kNotFound; }

bool has_only_case(std::string_view text, bool upper) {
  bool wanted = false;
  bool other = false;
  for_each_character(text, [&](ByteRange /*range*/, char32_t code) {
    (upper ? wanted : other) |= is_upper(code);
    (upper ? other : wanted) |= is_lower(code);
  });
  return wanted && !other;
}

List split_on_spaces(const MarkedText& text, size_t limit, Side side) {
  std::vector<ByteRange> words;
  for_each_character(text.str(), [&](ByteRange range, char32_t code) {
    if (is_space(code)) return;
    if (words.empty() || words.back().end != range.begin) words.push_back(range);
    words.back().end = range.end;
  });
  if (words.size() > limit && side == Side::kLeft) {
    words.resize(limit + 1);
    words.back().end = text.size();
  } else if (words.size() > limit) {
    words.erase(words.begin(), words.end() - limit - 1);
    words.front().begin = 0;
  }
  List parts;
  for (const ByteRange word : words) parts.push_back(Value::string(text.slice(word)));
  return parts;
}

bool wants_upper(Casing casing, std::optional<char32_t> previous) {
  if (casing == Casing::kUpper || casing == Casing::kLower) return casing == Casing::kUpper;
  if (!previous) return true;
  if (casing == Casing::kPythonTitle) return !is_upper(*previous) && !is_lower(*previous);
  return casing == Casing::kJinjaTitle && (is_space(*previous) || is_one_of(*previous, U"-({[<"));
}

}  // namespace

bool is_space(char32_t code) {
  if (code < 0x80) return (code >= '\t' && code <= '\r') || (code >= 0x1C && code <= ' ');
  return code == 0x85 || (category(code) >= UTF8PROC_CATEGORY_ZS && category(code) <= UTF8PROC_CATEGORY_ZP);
}

bool is_letter(char32_t code) {
  return category(code) >= UTF8PROC_CATEGORY_LU && category(code) <= UTF8PROC_CATEGORY_LO;
}
bool is_digit(char32_t code) { return category(code) == UTF8PROC_CATEGORY_ND; }
bool is_upper(char32_t code) { return category(code) == UTF8PROC_CATEGORY_LU; }
bool is_lower(char32_t code) { return category(code) == UTF8PROC_CATEGORY_LL; }

bool is_printable(char32_t code) {
  // The categories between these two are the letters, marks, numbers, punctuation and symbols.
  return code == ' ' || (category(code) > UTF8PROC_CATEGORY_CN && category(code) < UTF8PROC_CATEGORY_ZS);
}

bool is_upper(std::string_view text) { return has_only_case(text, true); }
bool is_lower(std::string_view text) { return has_only_case(text, false); }

size_t count_characters(std::string_view text) {
  size_t count = 0;
  for_each_character(text, [&](ByteRange /*range*/, char32_t /*code*/) { ++count; });
  return count;
}

MarkedText slice_characters(const MarkedText& text, size_t first, size_t last) {
  ByteRange bytes{text.size(), text.size()};
  size_t index = 0;
  for_each_character(text.str(), [&](ByteRange range, char32_t /*code*/) {
    if (index == first) bytes.begin = range.begin;
    if (index == last) bytes.end = range.begin;
    ++index;
  });
  return text.slice(bytes);
}

size_t find_text(std::string_view text, std::string_view part, size_t start) {
  const size_t found = text.find(part, start);
  // At worst, each position that was passed matched most of `part`.
  Budget::spend_on_bytes((std::min(found, text.size()) - start) * (1 + part.size() / kBytesPerStep));
  return found;
}

size_t find_last_text(std::string_view text, std::string_view part) {
  const size_t found = text.rfind(part);
  Budget::spend_on_bytes((text.size() - (found == kNotFound ? 0 : found)) *
                         (1 + part.size() / kBytesPerStep));
  return found;
}

ByteRange stripped_range(std::string_view text, Side side, std::optional<std::string_view> characters) {
  std::optional<ByteRange> kept;
  for_each_character(text, [&](ByteRange range, char32_t code) {
    const std::string_view character = text.substr(range.begin, range.end - range.begin);
    if (characters ? find_text(*characters, character) != kNotFound : is_space(code)) return;
    kept = {kept ? kept->begin : range.begin, range.end};
  });
  if (!kept) return side == Side::kLeft ? ByteRange{text.size(), text.size()} : ByteRange{};
  return {side == Side::kRight ? 0 : kept->begin, side == Side::kLeft ? text.size() : kept->end};
}

MarkedText strip(const MarkedText& text, Side side, const Value& characters) {
  return text.slice(characters.is_none() ? stripped_range(text.str(), side)
                                         : stripped_range(text.str(), side, characters.as_string()));
}

MarkedText pad(const MarkedText& text, int64_t width, const MarkedText& fill, Side side) {
  if (count_characters(fill.str()) != 1) fail("the fill must be one character");
  const auto size = static_cast<int64_t>(count_characters(text.str()));
  const int64_t margin = std::max(width, size) - size;
  check_text_size(margin);
  Budget::spend(margin);
  // Python gives the odd one to the left when the width is odd too.
  const int64_t left = side == Side::kLeft    ? margin
                       : side == Side::kRight ? 0
                                              : margin / 2 + (margin & width & 1);
  MarkedText result;
  for (int64_t i = 0; i < left; ++i) result.append(fill);
  result.append(text);
  for (int64_t i = left; i < margin; ++i) result.append(fill);
  return result;
}

List split(const MarkedText& text, const Value& separator, int64_t limit, Side side) {
  const size_t max_cuts = limit < 0 ? SIZE_MAX : limit;
  if (separator.is_none()) return split_on_spaces(text, max_cuts, side);
  const std::string& mark = separator.as_string();
  if (mark.empty()) fail("the separator is empty");

  const std::string_view all = text.str();
  const bool forward = side == Side::kLeft;
  List parts;
  ByteRange rest{0, all.size()};
  while (parts.size() < max_cuts) {
    const size_t at =
        forward ? find_text(all, mark, rest.begin) : find_last_text(all.substr(0, rest.end), mark);
    if (at == kNotFound) break;
    const ByteRange before{rest.begin, at};
    const ByteRange after{at + mark.size(), rest.end};
    parts.push_back(Value::string(text.slice(forward ? before : after)));
    rest = forward ? after : before;
  }
  parts.push_back(Value::string(text.slice(rest)));
  if (!forward) std::reverse(parts.begin(), parts.end());
  return parts;
}

List split_lines(const MarkedText& text, bool keep_ends) {
  List lines;
  size_t begin = 0;
  for_each_character(text.str(), [&](ByteRange range, char32_t code) {
    if (range.begin < begin || !is_one_of(code, U"\n\r\v\f\x1C\x1D\x1E\x85\u2028\u2029")) return;
    if (text.str().compare(range.begin, 2, "\r\n") == 0) ++range.end;
    lines.push_back(Value::string(text.slice({begin, keep_ends ? range.end : range.begin})));
    begin = range.end;
  });
  if (begin < text.size()) lines.push_back(Value::string(text.slice({begin, text.size()})));
  return lines;
}

MarkedText join(const List& items, const MarkedText& separator) {
  MarkedText result;
  for (const Value& item : items) {
    if (&item != items.data()) result.append(separator);
    append_text(result, item);
  }
  return result;
}

MarkedText replace(const MarkedText& text, std::string_view old_part, const MarkedText& new_part,
                   int64_t limit) {
  MarkedText result;
  size_t done = 0;
  for (size_t start = 0; limit != 0 && start <= text.size(); limit -= limit > 0 ? 1 : 0) {
    const size_t at = find_text(text.str(), old_part, start);
    if (at == kNotFound) break;
    result.append(text, {done, at});
    result.append(new_part);
    check_text_size(result.size());
    start = done = at + old_part.size();
    // The empty string is found once before each character, and at the end.
    if (old_part.empty()) start += at < text.size() ? read_utf8(text.str(), at).size : 1;
  }
  result.append(text, {done, text.size()});
  return result;
}

MarkedText change_case(const MarkedText& text, Casing casing) {
  MarkedText result;
  std::optional<char32_t> previous;
  append_translated(result, text, [&](char32_t code) -> std::string {
    const bool upper = wants_upper(casing, std::exchange(previous, code));
    if (upper && code == U'\u00DF') return casing == Casing::kUpper ? "SS" : "Ss";
    const char32_t changed = (upper ? utf8proc_toupper : utf8proc_tolower)(static_cast<int32_t>(code));
    std::string spelled;
    if (changed != code) append_utf8(spelled, changed);
    return spelled;
  });
  return result;
}

MarkedText escape_html(const MarkedText& text) {
  MarkedText result;
  append_translated(result, text, [](char32_t code) -> std::string {
    if (code == '&') return "&amp;";
    if (code == '<') return "&lt;";
    if (code == '>') return "&gt;";
    if (code == '"') return "&#34;";
    return code == '\'' ? "&#39;" : "";
  });
  return result;
}

}  // namespace ruddle::jinja
