// Values as text: Python's str, repr and json.dumps.
#pragma once

#include <optional>
#include <string>

#include "text/jinja/value.h"

namespace ruddle::jinja {

void append_text(MarkedText& out, const Value& value);
MarkedText to_text(const Value& value);
MarkedText to_repr(const Value& value);

struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<std::string> indent;
  std::string item_separator = ", ";
  std::string key_separator = ": ";
};

MarkedText to_json(const Value& value, const JsonStyle& style);

}  // namespace ruddle::jinja
