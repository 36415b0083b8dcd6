// Filters that treat their input as one text or number.
#include <algorithm>
#include <charconv>
#include <cmath>
#include <optional>

#include "base/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/formatting.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"

namespace ruddle::jinja {
namespace {

template <class Number, class... Base>
std::optional<Number> parse_number(const Value& text, Base... base) {
  const MarkedText stripped = strip(text.as_text(), Side::kBoth, {});
  const char* end = stripped.str().data() + stripped.size();
  Number number{};
  const auto result = std::from_chars(stripped.str().data() + (stripped.str().starts_with('+') ? 1 : 0), end,
                                      number, base...);
  return result.ec == std::errc() && result.ptr == end ? std::optional(number) : std::nullopt;
}

std::optional<double> to_real(const Value& value) {
  value.require_defined();
  if (value.is_number()) return value.as_real();
  return value.is_string() ? parse_number<double>(value) : std::nullopt;
}

// An indentation given as a string or as a number of spaces.
MarkedText indentation(const Value& width) {
  return width.is_string() ? width.as_text() : pad({}, width.as_integer(), MarkedText(" "), Side::kLeft);
}

Value absolute(const Value& self, const Arguments& /*arguments*/) {
  return calculate("*", self, Value::integer(self.as_real() < 0 ? -1 : 1));
}

Value as_float(const Value& self, const Arguments& arguments) {
  const std::optional<double> number = to_real(self);
  return number ? Value::real(*number) : arguments.optional(0, "default", Value::real(0));
}

Value as_int(const Value& self, const Arguments& arguments) {
  if (self.is_number()) return truncate_to_integer(self);
  const int64_t base = arguments.optional(1, "base", Value::integer(10)).as_integer();
  if (self.is_string() && base >= 2 && base <= 36) {
    if (const auto number = parse_number<int64_t>(self, static_cast<int>(base)))
      return Value::integer(*number);
  }
  const std::optional<double> number = to_real(self);
  return number && std::isfinite(*number) ? truncate_to_integer(Value::real(*number))
                                          : arguments.optional(0, "default", Value::integer(0));
}

Value as_string(const Value& self, const Arguments& /*arguments*/) {
  return self.is_string() ? self : Value::string(to_text(self));
}

Value attribute(const Value& self, const Arguments& arguments) {
  const std::string& name = arguments.required(0, "name").as_string();
  // Unlike the dot, this filter never looks at a dict's items.
  return get_attribute(self.is_dict() && find_method(self, name) == nullptr ? Value::dict({}) : self, name);
}

Value center(const Value& self, const Arguments& arguments) {
  const int64_t width = arguments.optional(0, "width", Value::integer(80)).as_integer();
  return Value::string(pad(to_text(self), width, MarkedText(" "), Side::kBoth));
}

Value escape(const Value& self, const Arguments& /*arguments*/) {
  return self.type() == Type::kMarkup ? self : Value::string(escape_html(to_text(self)), Type::kMarkup);
}

Value format(const Value& self, const Arguments& arguments) {
  const Value values = arguments.named.empty() ? Value::list(arguments.positional, Type::kTuple)
                                               : Value::dict(dict_from(arguments));
  return Value::string(format_with_percents(to_text(self), values));
}

Value indent(const Value& self, const Arguments& arguments) {
  const MarkedText margin = indentation(arguments.optional(0, "width", Value::integer(4)));
  const bool indent_first = arguments.optional(1, "first").truthy();
  const bool indent_blank = arguments.optional(2, "blank").truthy();
  MarkedText text = self.as_text();
  text.append("\n");
  const List lines = split_lines(text, false);
  MarkedText result;
  for (const Value& line : lines) {
    const bool is_first = &line == lines.data();
    if (!is_first) result.append("\n");
    if (is_first ? indent_first : indent_blank || line.truthy()) result.append(margin);
    append_text(result, line);
  }
  return Value::string(std::move(result));
}

Value or_default(const Value& self, const Arguments& arguments) {
  const bool is_missing = arguments.optional(1, "boolean").truthy() ? !self.truthy() : self.is_undefined();
  return is_missing ? arguments.optional(0, "default_value", Value::string("")) : self;
}

template <Casing kCasing>
Value recase(const Value& self, const Arguments& /*arguments*/) {
  return Value::string(change_case(to_text(self), kCasing));
}

Value replace_text(const Value& self, const Arguments& arguments) {
  const Value count = arguments.optional(2, "count");
  return Value::string(replace(to_text(self), to_text(arguments.required(0, "old")).str(),
                               to_text(arguments.required(1, "new")),
                               count.is_none() ? -1 : count.as_integer()));
}

Value round_number(const Value& self, const Arguments& arguments) {
  constexpr int64_t kMaxDigits = 300;
  const int64_t digits =
      std::clamp(arguments.optional(0, "precision", Value::integer(0)).as_integer(), -kMaxDigits, kMaxDigits);
  const std::string method = arguments.optional(1, "method", Value::string("common")).as_string();
  const double scale = std::pow(10.0, digits);
  if (method == "ceil") return Value::real(std::ceil(self.as_real() * scale) / scale);
  if (method == "floor") return Value::real(std::floor(self.as_real() * scale) / scale);
  if (method != "common") fail("the rounding method must be common, ceil or floor");
  // Printing rounds the exact binary value, as Python does; scaling it first would not.
  const double rounded = digits < 0 ? std::nearbyint(self.as_real() * scale) * std::pow(10.0, -digits)
                                    : *to_real(Value::string(fmt::format("{:.{}f}", self.as_real(), digits)));
  return self.is_integral() ? truncate_to_integer(Value::real(rounded)) : Value::real(rounded);
}

Value safe(const Value& self, const Arguments& /*arguments*/) {
  return Value::string(to_text(self), Type::kMarkup);
}

// transformers replaces Jinja's own filter with json.dumps.
Value tojson(const Value& self, const Arguments& arguments) {
  JsonStyle style{.ensure_ascii = arguments.optional(0, "ensure_ascii").truthy(),
                  .sort_keys = arguments.optional(3, "sort_keys").truthy()};
  if (const Value width = arguments.optional(1, "indent"); !width.is_none()) {
    style.indent = indentation(width).str();
    style.item_separator = ",";
  }
  if (const Value separators = arguments.optional(2, "separators"); !separators.is_none()) {
    style.item_separator = get_item(separators, Value::integer(0)).as_string();
    style.key_separator = get_item(separators, Value::integer(1)).as_string();
  }
  return Value::string(to_json(self, style));
}

Value trim(const Value& self, const Arguments& arguments) {
  return Value::string(strip(to_text(self), Side::kBoth, arguments.optional(0, "chars")));
}

Value truncate(const Value& self, const Arguments& arguments) {
  const int64_t limit = arguments.optional(0, "length", Value::integer(255)).as_integer();
  const Value ending = arguments.optional(2, "end", Value::string("..."));
  const int64_t leeway = arguments.optional(3, "leeway", Value::integer(5)).as_integer();
  const auto ending_size = static_cast<int64_t>(length(ending));
  if (limit < ending_size || leeway < 0)
    fail("cannot truncate to {} characters with a leeway of {}", limit, leeway);
  if (static_cast<int64_t>(length(self)) - limit <= leeway) return self;
  MarkedText text = slice_characters(self.as_text(), 0, limit - ending_size);
  if (!arguments.optional(1, "killwords").truthy())
    text = text.slice({0, std::min(text.str().rfind(' '), text.size())});
  text.append(ending.as_text());
  return Value::string(std::move(text));
}

Value word_count(const Value& self, const Arguments& /*arguments*/) {
  int64_t count = 0;
  bool in_word = false;
  for_each_character(to_text(self).str(), [&](ByteRange /*range*/, char32_t code) {
    const bool was_in_word = std::exchange(in_word, is_letter(code) || is_digit(code) || code == '_');
    if (in_word && !was_in_word) ++count;
  });
  return Value::integer(count);
}

}  // namespace

const BuiltinTable& scalar_filters() {
  static const BuiltinTable kFilters = {
      {"abs", absolute},
      {"attr", attribute},
      {"capitalize", recase<Casing::kSentence>},
      {"center", center},
      {"d", or_default},
      {"default", or_default},
      {"e", escape},
      {"escape", escape},
      {"float", as_float},
      {"format", format},
      {"indent", indent},
      {"int", as_int},
      {"lower", recase<Casing::kLower>},
      {"replace", replace_text},
      {"round", round_number},
      {"safe", safe},
      {"string", as_string},
      {"title", recase<Casing::kJinjaTitle>},
      {"tojson", tojson},
      {"trim", trim},
      {"truncate", truncate},
      {"upper", recase<Casing::kUpper>},
      {"wordcount", word_count},
  };
  return kFilters;
}

}  // namespace ruddle::jinja
