// Encodes rows of floats in the weight formats.
#pragma once

#include <cstddef>
#include <span>

#include "quant/weight_type.h"

namespace ruddle {

bool is_encodable(WeightType type);

// The largest magnitude that `type` holds without becoming infinite.
float largest_encodable(WeightType type);

// `values` is a whole number of blocks, none beyond largest_encodable(type), for an encodable type. If given,
// `importance` says how much an error in each value matters; it is positive, and not far from 1 on average.
void quantize(WeightType type, std::span<const float> values, std::byte* blocks,
              std::span<const float> importance = {});

}  // namespace ruddle
