#pragma once

#include "formats/json_value.h"
#include "formats/metadata.h"

namespace ruddle {

// Adds the tokenizer.ggml.* keys from a Hugging Face folder, with one token for each of `rows`.
void add_tokenizer(const Path& folder, const JsonValue& model_config, const JsonValue& generation_config,
                   int rows, Metadata& metadata);

}  // namespace ruddle
