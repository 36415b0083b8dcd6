// One head's keys or values on their way into the KV cache and out again, written for clarity. Every backend
// computes the same, up to rounding.
#pragma once

#include <cstddef>
#include <span>

#include "quant/cache_type.h"

namespace ruddle {

// The rotation of cache_rotation.h, and its inverse. The head's size is one of kHeadSizes.
void rotate_head(std::span<float> head);
void rotate_head_back(std::span<float> head);

// Neither of these rotates. `stored` has cached_vector_bytes(): halves, or the scale and then the codes from
// the lowest bit up. A vector with a NaN in it is decoded as all NaN.
void encode_head(CacheType type, std::span<const float> head, std::byte* stored);
void decode_head(CacheType type, const std::byte* stored, std::span<float> head);

}  // namespace ruddle
