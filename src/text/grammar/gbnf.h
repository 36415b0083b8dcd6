#pragma once

#include <string_view>

#include "text/grammar/rules.h"

namespace ruddle {
class Tokenizer;
}

namespace ruddle::grammar {

// Reads llama.cpp's grammar notation, and returns the rule named root. Errors give the line and column.
NodeId parse_gbnf(std::string_view text, const Tokenizer* tokenizer, Rules& rules);

}  // namespace ruddle::grammar
