// Encodes the formats of 4 to 6 bits, whose scales are worth a search.
#pragma once

#include <cstddef>
#include <span>

#include "quant/blocks.h"

namespace ruddle {

// As quantize(). The bytes are the same on every processor.
void encode_fitted(WeightType type, std::span<const float> values, std::span<const float> importance,
                   std::byte* blocks);

}  // namespace ruddle
