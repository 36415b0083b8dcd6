#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "text/grammar/rules.h"

namespace ruddle::grammar {

struct StringFormat {
  std::string pattern;  // Empty for a format that any text meets.
  uint32_t most_chars = kUnbounded;
};

// The everyday forms of a value of JSON Schema's `format`, all of them valid.
std::optional<StringFormat> find_string_format(std::string_view name);

}  // namespace ruddle::grammar
