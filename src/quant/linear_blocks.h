// The formats that store their codes as plain integers. Freestanding: GPU kernels include this too.
#pragma once

#include "quant/block_shape.h"

namespace ruddle {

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

// Byte j of a run of 32 bytes holds weights j, j + 32, j + 64 and j + 96.
RUDDLE_INLINE int two_bits_at(const uint8_t* bytes, int i) {
  return (bytes[i / 128 * 32 + i % 32] >> (i / 32 % 4 * 2)) & 3;
}

struct BlockQ2_K : QuantizedShape<256, 2, 16, true> {
  uint8_t factors[16];  // The scale's in the low nibble, and the minimum's in the high one.
  uint8_t low[64];
  Half step, minimum_step;
  RUDDLE_INLINE int code(int i) const { return two_bits_at(low, i); }
  RUDDLE_INLINE float scale(int i) const { return to_float(step) * (factors[i / 16] & 15); }
  RUDDLE_INLINE float offset(int i) const { return -to_float(minimum_step) * (factors[i / 16] >> 4); }
};

struct BlockQ3_K : QuantizedShape<256, 3, 16, false> {
  uint8_t high[32];
  uint8_t low[64];
  uint8_t factors[12];  // Sixteen of 6 bits: their low nibbles, then their top bits.
  Half step;
  RUDDLE_INLINE int code(int i) const {
    return (two_bits_at(low, i) | ((high[i % 32] >> (i / 32)) & 1) << 2) - 4;
  }
  RUDDLE_INLINE float scale(int i) const {
    const int top = (factors[8 + i / 16 % 4] >> (i / 64 * 2)) & 3;
    return to_float(step) * ((nibble_at(factors, i / 16, 8) | top << 4) - 32);
  }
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
  RUDDLE_INLINE int code(int i) const { return (nibble_at(low, i, 64) | two_bits_at(high, i) << 4) - 32; }
  RUDDLE_INLINE float scale(int i) const {
    const int factor = scales[i / 16];
    return to_float(step) * factor;
  }
};

static_assert(sizeof(BlockQ4_0) == 18 && sizeof(BlockQ4_1) == 20 && sizeof(BlockQ5_0) == 22 &&
              sizeof(BlockQ5_1) == 24 && sizeof(BlockQ8_0) == 34 && sizeof(BlockQ2_K) == 84 &&
              sizeof(BlockQ3_K) == 110 && sizeof(BlockQ4_K) == 144 && sizeof(BlockQ5_K) == 176 &&
              sizeof(BlockQ6_K) == 210);

}  // namespace ruddle
