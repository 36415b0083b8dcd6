// The questions about schemas that `enum`, `propertyNames` and `oneOf` raise.
#pragma once

#include "text/grammar/schema_reader.h"

namespace ruddle::grammar {

bool is_valid(const Json& value, const Schemas& schemas, SchemaReader& reader, int depth = 0);

// True only if it can be shown that no value generated for `generated` is valid under `other`.
bool never_meets(const Schemas& generated, const Schemas& other, SchemaReader& reader, int depth = 0);

}  // namespace ruddle::grammar
