// Runs an adapter over a GGUF file's weights, without quantizing anything again.
#pragma once

#include "models/adapter.h"
#include "models/weights.h"

namespace ruddle {

// Like family.record. A change to a Project's matrix becomes two small Projects ahead of it. No other op has
// room for a sum, so its changed matrices are merged, and held as floats.
Program record_with_adapter(const Family& family, const Hyperparameters& sizes, Weights& weights,
                            Adapter& adapter);

// The file's tokenizer and template stay in use. Fails if the adapter's folder adds tokens, and warns if it
// has another template.
void check_adapter_text(const Path& folder, const Metadata& metadata);

}  // namespace ruddle
