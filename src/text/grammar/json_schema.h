#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/grammar/builder.h"
#include "text/grammar/rules.h"

namespace ruddle::grammar {

// As GrammarBuilder::json_parts. Adds a line to `skipped` for each thing that lenient mode leaves unenforced.
// With a `quote`, as GrammarBuilder::unescaped_json.
std::vector<NodeId> compile_schemas(std::string_view text, const std::vector<std::string>& pointers,
                                    SchemaMode mode, std::optional<NodeId> quote, Rules& rules,
                                    std::vector<std::string>& skipped);

}  // namespace ruddle::grammar
