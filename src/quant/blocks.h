// One traits type for each weight format: its block as GGUF stores it, and how to unpack it.
// Freestanding: GPU kernels include this too.
#pragma once

#include <stdint.h>

#include "quant/linear_blocks.h"
#include "quant/table_blocks.h"

// Every format that Ruddle runs: its name and its GGUF type id.
#define RUDDLE_FLOAT_FORMATS(X) X(F32, 0) X(F16, 1) X(BF16, 30)
// clang-format off
#define RUDDLE_QUANTIZED_FORMATS(X)                                                                       \
  X(Q4_0, 2) X(Q4_1, 3) X(Q5_0, 6) X(Q5_1, 7) X(Q8_0, 8)                                                  \
  X(Q2_K, 10) X(Q3_K, 11) X(Q4_K, 12) X(Q5_K, 13) X(Q6_K, 14)                                             \
  X(IQ1_S, 19) X(IQ1_M, 29) X(IQ2_XXS, 16) X(IQ2_XS, 17) X(IQ2_S, 22) X(IQ3_XXS, 18) X(IQ3_S, 21)         \
  X(IQ4_NL, 20) X(IQ4_XS, 23) X(MXFP4, 39)
// clang-format on
#define RUDDLE_WEIGHT_FORMATS(X) RUDDLE_FLOAT_FORMATS(X) RUDDLE_QUANTIZED_FORMATS(X)

namespace ruddle {

enum class WeightType : uint32_t {
#define RUDDLE_ENUMERATOR(name, id) k##name = (id),
  RUDDLE_WEIGHT_FORMATS(RUDDLE_ENUMERATOR)
#undef RUDDLE_ENUMERATOR
};

template <class Block>
RUDDLE_INLINE float weight_at(const Block& block, [[maybe_unused]] int i) {
  if constexpr (!Block::kQuantized) {
    return to_float(block.value);
  } else if constexpr (Block::kHasOffset) {
    return block.scale(i) * block.code(i) + block.offset(i);
  } else {
    return block.scale(i) * block.code(i);
  }
}

// Calls visitor.operator()<Block>() with the traits type of `type`.
template <class Visitor>
RUDDLE_INLINE decltype(auto) visit_format(WeightType type, Visitor&& visitor) {
  switch (type) {
#define RUDDLE_CASE(name, id) \
  case WeightType::k##name:   \
    return visitor.template operator()<Block##name>();
    RUDDLE_WEIGHT_FORMATS(RUDDLE_CASE)
#undef RUDDLE_CASE
  }
  __builtin_unreachable();
}

}  // namespace ruddle
