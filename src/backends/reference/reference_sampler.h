#pragma once

#include <cstdint>
#include <span>

#include "ops/sampling.h"

namespace ruddle {

// The filters and the draw of ops/sampling.h, by sorting. The logits are adjusted already.
Token reference_sample(std::span<const float> logits, const SamplingSettings& settings, uint64_t draw_key);

}  // namespace ruddle
