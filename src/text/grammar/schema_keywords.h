#pragma once

#include "text/grammar/schema_reader.h"

namespace ruddle::grammar {

// Adds what one member of a schema demands by itself, or notes that it can't be enforced. Keywords that
// aren't JSON Schema's demand nothing.
void read_keyword(const Json& keyword, Demands& demands, Budget& budget);

}  // namespace ruddle::grammar
