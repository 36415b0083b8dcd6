#pragma once

#include <string_view>

#include "text/jinja/syntax.h"

namespace ruddle::jinja {

// Throws LocatedError.
Block parse(std::string_view source);

}  // namespace ruddle::jinja
