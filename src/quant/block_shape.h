// What the weight formats' traits types are made of. Freestanding: GPU kernels include this too.
//
// In a quantized block, weight i is scale(i) * code(i) + offset(i). Scale and offset hold for kScaleSpan
// neighbouring weights. Codes fit in kBits bits: unsigned where the format has an offset, else signed.
#pragma once

#include <stdint.h>

#include "quant/half.h"

namespace ruddle {

template <class Stored>
struct FloatBlock {
  static constexpr bool kQuantized = false;
  static constexpr int kWeights = 1;
  static constexpr int kBits = 8 * sizeof(Stored);
  static constexpr int kScaleSpan = 1;
  Stored value;
};

using BlockF32 = FloatBlock<float>;
using BlockF16 = FloatBlock<Half>;
using BlockBF16 = FloatBlock<BFloat16>;

template <int weights, int bits, int scale_span, bool has_offset>
struct QuantizedShape {
  static constexpr bool kQuantized = true;
  static constexpr int kWeights = weights;
  static constexpr int kBits = bits;
  static constexpr int kScaleSpan = scale_span;
  static constexpr bool kHasOffset = has_offset;
};

// Byte j of a run of `span` bytes holds weights j and j + span.
RUDDLE_INLINE int nibble_at(const uint8_t* bytes, int i, int span) {
  return (bytes[i / (2 * span) * span + i % span] >> (i / span % 2 * 4)) & 15;
}

RUDDLE_INLINE int bit_at(const uint8_t* bytes, int i) { return (bytes[i / 8] >> (i % 8)) & 1; }

}  // namespace ruddle
