// One traits type for each weight format: its block as GGUF stores it, and how to unpack it.
// Freestanding: GPU kernels include this too.
//
// In a quantized block, weight i is scale(i) * code(i) + offset(i). Scale and offset hold for kScaleSpan
// neighbouring weights. Codes have kBits bits: unsigned where the format has an offset, else signed.
#pragma once

#include <stdint.h>

#include "quant/half.h"

// Every format that Ruddle runs: its name and its GGUF type id.
#define RUDDLE_FLOAT_FORMATS(X) X(F32, 0) X(F16, 1) X(BF16, 30)
#define RUDDLE_QUANTIZED_FORMATS(X) \
  X(Q4_0, 2) X(Q4_1, 3) X(Q5_0, 6) X(Q5_1, 7) X(Q8_0, 8) X(Q4_K, 12) X(Q5_K, 13) X(Q6_K, 14)
#define RUDDLE_WEIGHT_FORMATS(X) RUDDLE_FLOAT_FORMATS(X) RUDDLE_QUANTIZED_FORMATS(X)

namespace ruddle {

enum class WeightType : uint32_t {
#define RUDDLE_ENUMERATOR(name, id) k##name = (id),
  RUDDLE_WEIGHT_FORMATS(RUDDLE_ENUMERATOR)
#undef RUDDLE_ENUMERATOR
};

template <class Stored>
struct FloatBlock {
  static constexpr bool kQuantized = false;
  static constexpr int kWeights = 1;
  static constexpr int kBits = 8 * sizeof(Stored);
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

struct BlockQ4_0 : QuantizedShape<32, 4, 32, false> {
  Half step;
  uint8_t low[16];
  RUDDLE_INLINE int code(int i) const { return nibble_at(low, i, 16) - 8; }
  RUDDLE_INLINE float scale(int) const { return to_float(step); }
};

struct BlockQ4_1 : QuantizedShape<32, 4, 32, true> {
  Half step, minimum;
  uint8_t low[16];
  RUDDLE_INLINE int code(int i) const { return nibble_at(low, i, 16); }
  RUDDLE_INLINE float scale(int) const { return to_float(step); }
  RUDDLE_INLINE float offset(int) const { return to_float(minimum); }
};

struct BlockQ5_0 : QuantizedShape<32, 5, 32, false> {
  Half step;
  uint8_t high[4];
  uint8_t low[16];
  RUDDLE_INLINE int code(int i) const { return (nibble_at(low, i, 16) | bit_at(high, i) << 4) - 16; }
  RUDDLE_INLINE float scale(int) const { return to_float(step); }
};

struct BlockQ5_1 : QuantizedShape<32, 5, 32, true> {
  Half step, minimum;
  uint8_t high[4];
  uint8_t low[16];
  RUDDLE_INLINE int code(int i) const { return nibble_at(low, i, 16) | bit_at(high, i) << 4; }
  RUDDLE_INLINE float scale(int) const { return to_float(step); }
  RUDDLE_INLINE float offset(int) const { return to_float(minimum); }
};

struct BlockQ8_0 : QuantizedShape<32, 8, 32, false> {
  Half step;
  int8_t codes[32];
  RUDDLE_INLINE int code(int i) const { return codes[i]; }
  RUDDLE_INLINE float scale(int) const { return to_float(step); }
};

// Eight 6-bit scales and eight 6-bit minimums. Bytes 0-3 hold scales 0-3 and bytes 4-7 minimums 0-3.
// Their spare top bits, with the nibbles of bytes 8-11, hold groups 4-7.
struct SixBitScales {
  Half step, minimum_step;
  uint8_t packed[12];
  RUDDLE_INLINE int field(int group, int which) const {
    const int first = packed[4 * which + group % 4];
    return group < 4 ? first & 63 : ((packed[4 + group] >> (4 * which)) & 15) | (first >> 6) << 4;
  }
  RUDDLE_INLINE float scale(int i) const { return to_float(step) * field(i / 32, 0); }
  RUDDLE_INLINE float offset(int i) const { return -to_float(minimum_step) * field(i / 32, 1); }
};

struct BlockQ4_K : QuantizedShape<256, 4, 32, true> {
  SixBitScales scales;
  uint8_t low[128];
  RUDDLE_INLINE int code(int i) const { return nibble_at(low, i, 32); }
  RUDDLE_INLINE float scale(int i) const { return scales.scale(i); }
  RUDDLE_INLINE float offset(int i) const { return scales.offset(i); }
};

struct BlockQ5_K : QuantizedShape<256, 5, 32, true> {
  SixBitScales scales;
  uint8_t high[32];
  uint8_t low[128];
  RUDDLE_INLINE int code(int i) const {
    return nibble_at(low, i, 32) | ((high[i % 32] >> (i / 32)) & 1) << 4;
  }
  RUDDLE_INLINE float scale(int i) const { return scales.scale(i); }
  RUDDLE_INLINE float offset(int i) const { return scales.offset(i); }
};

struct BlockQ6_K : QuantizedShape<256, 6, 16, false> {
  uint8_t low[128];
  uint8_t high[64];
  int8_t scales[16];
  Half step;
  RUDDLE_INLINE int code(int i) const {
    const int top = (high[i / 128 * 32 + i % 32] >> (i / 32 % 4 * 2)) & 3;
    return (nibble_at(low, i, 64) | top << 4) - 32;
  }
  RUDDLE_INLINE float scale(int i) const {
    const int factor = scales[i / 16];
    return to_float(step) * factor;
  }
};

static_assert(sizeof(BlockQ4_0) == 18 && sizeof(BlockQ4_1) == 20 && sizeof(BlockQ5_0) == 22 &&
              sizeof(BlockQ5_1) == 24 && sizeof(BlockQ8_0) == 34 && sizeof(BlockQ4_K) == 144 &&
              sizeof(BlockQ5_K) == 176 && sizeof(BlockQ6_K) == 210);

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
