// Encodes the formats of 2 to 6 bits, whose scales are worth a search.
#pragma once

#include <cstddef>
#include <span>
#include <type_traits>

#include "quant/blocks.h"

namespace ruddle {

template <class Block>
inline constexpr bool kIsFitted = Block::kQuantized && !HasGrid<Block> && !std::is_same_v<Block, BlockQ8_0> &&
                                  !std::is_same_v<Block, BlockMXFP4>;

// As quantize(). The bytes are the same on every processor.
void encode_fitted(WeightType type, std::span<const float> values, std::span<const float> importance,
                   std::byte* blocks);

}  // namespace ruddle
