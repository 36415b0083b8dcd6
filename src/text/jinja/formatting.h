// Python's two ways to fill values into a pattern.
#pragma once

#include "text/jinja/value.h"

namespace ruddle::jinja {

// pattern % values
MarkedText format_with_percents(const MarkedText& pattern, const Value& values);
// pattern.format(arguments)
MarkedText format_with_braces(const MarkedText& pattern, const Arguments& arguments);

}  // namespace ruddle::jinja
