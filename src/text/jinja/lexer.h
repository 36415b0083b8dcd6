#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "text/jinja/location.h"

namespace ruddle::jinja {

struct Token {
  enum class Kind {
    kText,
    kName,
    kString,   // With its escapes resolved.
    kInteger,  // Numbers come without their underscores.
    kFloat,
    kSymbol,  // An operator, a bracket, or one of {{ }} {% %}
    kEnd,
  };

  Kind kind = Kind::kEnd;
  std::string text;
  Location location;
};

// Applies the white-space rules that transformers sets, trim_blocks and lstrip_blocks, and drops comments.
// The last token is kEnd.
std::vector<Token> lex(std::string_view source);

}  // namespace ruddle::jinja
