// Opens a model for planning, without downloading it.
#pragma once

#include <string>

#include "formats/gguf.h"

namespace ruddle {

// Like Gguf(resolve_model(model), options), unless that would download files. Then only their headers are
// fetched, and nothing is stored. Such a result has the real tensor table, but weights of zero that take no
// memory, so it is only for Model::Use::kPlanning.
Gguf open_model_headers(const std::string& model, const GgufOptions& options);

}  // namespace ruddle
