// What each of several cache types costs a model's predictions.
#pragma once

#include <vector>

#include "cli/model_flags.h"
#include "cli/perplexity_chunks.h"

namespace ruddle::cli {

// Scores the text with f16 and with each of the caches, and prints a table of their changes from f16.
void compare_caches(ModelFlags flags, Model model, const std::vector<CacheOptions>& caches,
                    const ChunkedText& text);

}  // namespace ruddle::cli
