#include "text/jinja/printing.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "text/jinja/limits.h"
#include "text/jinja/operators.h"
#include "text/jinja/strings.h"

namespace ruddle::jinja {
namespace {

std::string spell_number(const Value& number) {
  if (number.is_integral()) return std::to_string(number.as_integer());
  // fmt and Python agree on the shortest digits and on when to use an exponent.
  const std::string digits = fmt::format("{}", number.as_real());
  return digits.find_first_not_of("-0123456789") == std::string::npos ? digits + ".0" : digits;
}

// The escapes that Python and JSON share, or nothing.
std::string short_escape(char32_t code, char quote) {
  if (code == '\\' || code == static_cast<char32_t>(quote)) return {'\\', static_cast<char>(code)};
  return code == '\n' ? "\\n" : code == '\r' ? "\\r" : code == '\t' ? "\\t" : "";
}

void append_string_repr(MarkedText& out, const MarkedText& text) {
  const auto has = [&](char mark) { return text.str().find(mark) != std::string::npos; };
  const std::string_view quote = has('\'') && !has('"') ? "\"" : "'";
  out.append(quote);
  append_translated(out, text, [&](char32_t code) {
    if (std::string escape = short_escape(code, quote[0]); !escape.empty() || is_printable(code))
      return escape;
    const uint32_t number = code;
    if (number <= 0xFF) return fmt::format("\\x{:02x}", number);
    return number <= 0xFFFF ? fmt::format("\\u{:04x}", number) : fmt::format("\\U{:08x}", number);
  });
  out.append(quote);
}

void append_repr(MarkedText& out, const Value& value);

void append_list_repr(MarkedText& out, const List& items, bool is_tuple) {
  out.append(is_tuple ? "(" : "[");
  for (const Value& item : items) {
    if (&item != items.data()) out.append(", ");
    append_repr(out, item);
  }
  out.append(!is_tuple ? "]" : items.size() == 1 ? ",)" : ")");
}

void append_dict_repr(MarkedText& out, const Dict& entries) {
  out.append("{");
  for (const auto& entry : entries) {
    if (&entry != entries.data()) out.append(", ");
    append_repr(out, entry.first);
    out.append(": ");
    append_repr(out, entry.second);
  }
  out.append("}");
}

void append_repr(MarkedText& out, const Value& value) {
  Budget::spend();
  check_text_size(out.size());
  if (value.is_undefined()) return out.append("Undefined");
  if (value.is_none()) return out.append("None");
  if (value.type() == Type::kBool) return out.append(value.truthy() ? "True" : "False");
  if (value.is_number()) return out.append(spell_number(value));
  if (value.is_string()) return append_string_repr(out, value.as_text());
  if (value.is_list()) return append_list_repr(out, value.as_list(), value.type() == Type::kTuple);
  if (value.is_dict()) return append_dict_repr(out, value.as_dict());
  out.append(fmt::format("<{}>", value.type_name()));
}

class JsonWriter {
 public:
  JsonWriter(MarkedText& out, const JsonStyle& style) : out_(out), style_(style) {}

  void write(const Value& value) {
    Budget::spend();
    if (value.is_string()) return write_string(value.as_text());
    if (value.is_dict()) return write_dict(value.as_dict());
    if (value.is_list())
      return write_items("[", value.as_list(), "]", [&](const Value& item) { write(item); });
    out_.append(spell_scalar(value));
  }

 private:
  static std::string spell_scalar(const Value& value) {
    if (value.is_none()) return "null";
    if (value.type() == Type::kBool) return value.truthy() ? "true" : "false";
    if (!value.is_number()) value.fail_expecting("a value that JSON can hold");
    if (std::isnan(value.as_real())) return "NaN";
    if (std::isinf(value.as_real())) return value.as_real() > 0 ? "Infinity" : "-Infinity";
    return spell_number(value);
  }

  void write_string(const MarkedText& text) {
    out_.append("\"");
    append_translated(out_, text, [&](char32_t code) -> std::string {
      if (std::string escape = short_escape(code, '"'); !escape.empty()) return escape;
      if (code == '\b' || code == '\f') return code == '\b' ? "\\b" : "\\f";
      if (code >= ' ' && (code <= '~' || !style_.ensure_ascii)) return {};
      const uint32_t number = code;
      if (number <= 0xFFFF) return fmt::format("\\u{:04x}", number);
      return fmt::format("\\u{:04x}\\u{:04x}", 0xD800 + ((number - 0x10000) >> 10),
                         0xDC00 + (number & 0x3FF));
    });
    out_.append("\"");
  }

  void write_dict(Dict entries) {
    if (style_.sort_keys) {
      std::sort(entries.begin(), entries.end(),
                [](const auto& a, const auto& b) { return order(a.first, b.first) < 0; });
    }
    write_items("{", entries, "}", [&](const auto& entry) {
      write_string(entry.first.is_string() ? entry.first.as_text() : MarkedText(spell_scalar(entry.first)));
      out_.append(style_.key_separator);
      write(entry.second);
    });
  }

  template <class Items, class WriteItem>
  void write_items(std::string_view open, const Items& items, std::string_view close,
                   const WriteItem& write_item) {
    out_.append(open);
    ++level_;
    for (const auto& item : items) {
      if (&item != items.data()) out_.append(style_.item_separator);
      break_line();
      write_item(item);
      check_text_size(out_.size());
    }
    --level_;
    if (!items.empty()) break_line();
    out_.append(close);
  }

  void break_line() {
    if (!style_.indent) return;
    check_text_size(out_.size() + level_ * style_.indent->size());
    out_.append("\n");
    for (int i = 0; i < level_; ++i) out_.append(*style_.indent);
  }

  MarkedText& out_;
  const JsonStyle& style_;
  int level_ = 0;
};

}  // namespace

void append_text(MarkedText& out, const Value& value) {
  if (value.is_string()) {
    Budget::spend_on_bytes(value.as_text().size());
    out.append(value.as_text());
  } else if (!value.is_undefined()) {
    append_repr(out, value);
  }
  check_text_size(out.size());
}

MarkedText to_text(const Value& value) {
  MarkedText text;
  append_text(text, value);
  return text;
}

MarkedText to_repr(const Value& value) {
  MarkedText text;
  append_repr(text, value);
  return text;
}

MarkedText to_json(const Value& value, const JsonStyle& style) {
  MarkedText text;
  JsonWriter(text, style).write(value);
  return text;
}

}  // namespace ruddle::jinja
