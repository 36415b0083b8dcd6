#include "text/jinja/formatting.h"

#include <fmt/format.h>

#include <charconv>

#include "base/error.h"
#include "base/printable.h"
#include "text/jinja/limits.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"

namespace ruddle::jinja {
namespace {

constexpr size_t kNotFound = std::string_view::npos;

// Python's format specifications are fmt's, for all that templates use.
void append_formatted(MarkedText& out, const Value& value, std::string_view specification) {
  if (specification.empty()) return append_text(out, value);
  constexpr int kMaxDigits = 4;  // Of a width or precision.
  int digits = 0;
  for (const char next : specification) {
    digits = next >= '0' && next <= '9' ? digits + 1 : 0;
    if (digits > kMaxDigits) fail("the format '{}' is too wide", printable(specification));
  }
  const std::string pattern = fmt::format("{{:{}}}", specification);
  try {
    if (value.is_string()) {
      out.append(fmt::format(fmt::runtime(pattern), value.as_string()), value.as_text().has_user_text());
    } else if (value.is_integral() && std::string_view("eEfFgG").find(specification.back()) == kNotFound) {
      out.append(fmt::format(fmt::runtime(pattern), value.as_integer()));
    } else {
      out.append(fmt::format(fmt::runtime(pattern), value.as_real()));
    }
  } catch (const fmt::format_error&) {
    fail("the format '{}' is not supported for {}", printable(specification), value.type_name());
  }
  check_text_size(out.size());
}

// `directive` is what follows the percent sign, such as "-8s".
void append_directive(MarkedText& out, Value value, std::string directive) {
  const char conversion = directive.back();
  directive.pop_back();
  const bool is_text = conversion == 's' || conversion == 'r';
  if (directive.starts_with('-')) {
    directive[0] = '<';
  } else if (is_text && !directive.empty()) {
    directive.insert(0, ">");
  }
  if (is_text) {
    value = Value::string(conversion == 's' ? to_text(value) : to_repr(value));
  } else if (conversion == 'd' || conversion == 'i') {
    value = truncate_to_integer(value);
  } else {
    directive += conversion;
  }
  append_formatted(out, value, directive);
}

const Value& find_field(std::string_view name, const Arguments& arguments, size_t& next_position) {
  if (name.empty()) return arguments.required(next_position++, "{}");
  size_t position = SIZE_MAX;
  if (name.find_first_not_of("0123456789") == kNotFound)
    std::from_chars(name.data(), name.data() + name.size(), position);
  return arguments.required(position, printable(name));
}

}  // namespace

MarkedText format_with_percents(const MarkedText& pattern, const Value& values) {
  const std::string& source = pattern.str();
  const List items = values.type() == Type::kTuple ? values.as_list() : List{values};
  size_t used = 0;
  MarkedText out;
  size_t done = 0;
  for (size_t at = 0; (at = find_text(source, "%", done)) != kNotFound;) {
    out.append(pattern, {done, at++});
    const size_t key_end = source[at] == '(' ? source.find(')', at) : kNotFound;
    const size_t begin = key_end == kNotFound ? at : key_end + 1;
    const size_t last = source.find_first_not_of("-+ #0123456789.", begin);
    if (last == kNotFound) fail("the format ends within a % directive");
    done = last + 1;
    const std::string directive = source.substr(begin, done - begin);
    if (directive == "%") {
      out.append(pattern, {begin, done});
    } else if (key_end != kNotFound) {
      const Value value = get_item(values, Value::string(source.substr(at + 1, key_end - at - 1)));
      value.require_defined();
      append_directive(out, value, directive);
    } else {
      if (used == items.size()) fail("the format needs more than its {} values", items.size());
      append_directive(out, items[used++], directive);
    }
  }
  if (used < items.size() && !values.is_dict())
    fail("the format uses {} of its {} values", used, items.size());
  out.append(pattern, {done, source.size()});
  return out;
}

MarkedText format_with_braces(const MarkedText& pattern, const Arguments& arguments) {
  const std::string& source = pattern.str();
  size_t next_position = 0;
  MarkedText out;
  size_t done = 0;
  for (size_t at = 0; (at = source.find_first_of("{}", done)) != kNotFound;) {
    Budget::spend();
    if (source[at + 1] == source[at]) {
      out.append(pattern, {done, at + 1});
      done = at + 2;
      continue;
    }
    const size_t close = source.find('}', at);
    if (close == at || close == kNotFound) fail("the format has an unmatched '{}'", source[at]);
    out.append(pattern, {done, at});
    done = close + 1;

    const std::string_view field = std::string_view(source).substr(at + 1, close - at - 1);
    const size_t colon = field.find(':');
    std::string_view name = field.substr(0, colon);
    const bool as_repr = name.ends_with("!r");
    if (as_repr || name.ends_with("!s")) name.remove_suffix(2);
    const Value& value = find_field(name, arguments, next_position);
    append_formatted(out, as_repr ? Value::string(to_repr(value)) : value,
                     colon == kNotFound ? "" : field.substr(colon + 1));
  }
  out.append(pattern, {done, source.size()});
  return out;
}

}  // namespace ruddle::jinja
