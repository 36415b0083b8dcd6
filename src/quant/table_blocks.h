// The formats whose codes come from a table. Freestanding: GPU kernels include this too.
#pragma once

#include "quant/block_shape.h"
#include "quant/grids.h"

namespace ruddle {

// In these, a weight's nibble picks one of sixteen levels.
template <class Block>
concept HasLevels = requires { typename Block::Levels; };

struct NonLinearLevels {
  static constexpr int8_t kValues[16] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                         1,    13,   25,  38,  53,  69,  89,  113};
};

// E2M1 floats, doubled.
struct FourBitFloatLevels {
  static constexpr int8_t kValues[16] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
};

struct BlockIQ4_NL : QuantizedShape<32, 8, 32, false> {
  using Levels = NonLinearLevels;
  Half step;
  uint8_t low[16];
  RUDDLE_INLINE int code(int i) const { return Levels::kValues[nibble_at(low, i, 16)]; }
  RUDDLE_INLINE float scale(int) const { return to_float(step); }
};

struct BlockIQ4_XS : QuantizedShape<256, 8, 32, false> {
  using Levels = NonLinearLevels;
  Half step;
  uint16_t high_factors;
  uint8_t low_factors[4];
  uint8_t low[128];
  RUDDLE_INLINE int code(int i) const { return Levels::kValues[nibble_at(low, i, 16)]; }
  RUDDLE_INLINE float scale(int i) const {
    const int top = (high_factors >> (i / 32 * 2)) & 3;
    return to_float(step) * ((nibble_at(low_factors, i / 32, 1) | top << 4) - 32);
  }
};

struct BlockMXFP4 : QuantizedShape<32, 5, 32, false> {
  using Levels = FourBitFloatLevels;
  uint8_t exponent;
  uint8_t low[16];
  RUDDLE_INLINE int code(int i) const { return Levels::kValues[nibble_at(low, i, 16)]; }
  RUDDLE_INLINE float scale(int) const { return scale_of(exponent); }

  // The bits of 2^(exponent - 128), for a word or a vector of them.
  template <class Words>
  RUDDLE_INLINE static Words scale_bits(Words exponent) {
    return exponent < 2 ? (exponent + 1) << 21 : (exponent - 1) << 23;
  }
  RUDDLE_INLINE static float scale_of(uint32_t exponent) {
    return __builtin_bit_cast(float, scale_bits(exponent));
  }
};

// In these, entry(n) is the index in the format's grid of the block's n-th run of 4 or 8 weights.
// Where `high` holds their top bits, those are kHighStride bits apart. flags(group) has a bit for each of the
// group's 32 weights.
template <class Block>
concept HasGrid = requires { typename Block::Grid; };

template <class Block>
RUDDLE_INLINE int grid_code(const Block& block, int i) {
  using Grid = typename Block::Grid;
  const uint16_t entry = Grid::kEntries[block.entry(i / Grid::kEntryWeights)];
  const int level = Grid::kLevels[Grid::digit(entry, i % Grid::kEntryWeights)];
  return ((block.flags(i / 32) >> (i % 32)) & 1) != 0 ? Grid::flagged(level) : level;
}

// Sets the top bit of each byte that has an odd count of the others. Like what follows, also for vectors.
template <class Words>
RUDDLE_INLINE Words with_parity_bits(Words bytes) {
  Words parity = bytes ^ bytes << 4;
  parity ^= parity << 2;
  parity ^= parity << 1;
  return bytes | (parity & 0x80808080);
}

// Four fields of 7 signs become four bytes of 8.
template <class Words>
RUDDLE_INLINE Words with_even_parity(Words fields) {
  return with_parity_bits((fields & 0x7F) | (fields << 1 & 0x7F00) | (fields << 2 & 0x7F0000) |
                          (fields << 3 & 0x7F000000));
}

// Blocks are aligned to two bytes only.
RUDDLE_INLINE uint32_t word_at(const uint16_t* halves) { return halves[0] | uint32_t{halves[1]} << 16; }
RUDDLE_INLINE float odd_multiple(float step, uint32_t factor) {
  return step * static_cast<float>(2 * factor + 1);
}

struct BlockIQ1_S : QuantizedShape<256, 5, 32, false> {
  using Grid = GridIQ1;
  static constexpr int kHighStride = 3;
  static constexpr float kStepShare = 0.125F;
  Half step;
  uint8_t low[32];
  uint16_t high[8];  // For each group: its entries' top 3 bits, its factor of 3 bits, and its flag.
  RUDDLE_INLINE int entry(int n) const { return low[n] | ((high[n / 4] >> (n % 4 * kHighStride)) & 7) << 8; }
  template <class Words>
  RUDDLE_INLINE static Words flags_from(Words own) {
    return 0U - (own >> 15);
  }
  RUDDLE_INLINE uint32_t flags(int group) const { return flags_from<uint32_t>(high[group]); }
  RUDDLE_INLINE int code(int i) const { return grid_code(*this, i); }
  RUDDLE_INLINE float scale(int i) const {
    return odd_multiple(to_float(step) * kStepShare, (high[i / 32] >> 12) & 7);
  }
};

struct BlockIQ1_M : QuantizedShape<256, 5, 16, false> {
  using Grid = GridIQ1;
  static constexpr int kHighStride = 4;
  static constexpr float kStepShare = 0.125F;
  uint8_t low[32];
  uint16_t high[8];     // A nibble for each entry: its top 3 bits, and its flag.
  uint16_t factors[4];  // Four of 3 bits in each, below a nibble of the step.
  RUDDLE_INLINE int entry(int n) const { return low[n] | ((high[n / 4] >> (n % 4 * kHighStride)) & 7) << 8; }
  template <class Words>
  RUDDLE_INLINE static Words flags_from(Words own) {
    return (((own >> 3) & 1) | (own << 1 & 0x100) | (own << 5 & 0x10000) | (own << 9 & 0x1000000)) * 0xFF;
  }
  RUDDLE_INLINE uint32_t flags(int group) const { return flags_from<uint32_t>(high[group]); }
  RUDDLE_INLINE int code(int i) const { return grid_code(*this, i); }
  RUDDLE_INLINE float scale(int i) const {
    const Half step = step_of(word_at(factors), word_at(factors + 2));
    return odd_multiple(to_float(step) * kStepShare, (factors[i / 64] >> (i / 16 % 4 * 3)) & 7);
  }
  RUDDLE_INLINE static Half step_of(uint32_t early, uint32_t late) {
    const uint32_t nibbles = ((early >> 12) & 0x000F000F) | ((late >> 4) & 0x0F000F00);
    return {static_cast<uint16_t>(nibbles | nibbles >> 12)};
  }
};

struct BlockIQ2_XXS : QuantizedShape<256, 7, 32, false> {
  using Grid = GridIQ2_XXS;
  static constexpr float kStepShare = 0.125F;
  Half step;
  struct {
    uint8_t low[4];
    uint16_t signs[2];  // 28 bits, then the factor.
  } groups[8];
  RUDDLE_INLINE int entry(int n) const { return groups[n / 4].low[n % 4]; }
  RUDDLE_INLINE uint32_t flags(int group) const { return with_even_parity(word_at(groups[group].signs)); }
  RUDDLE_INLINE uint32_t factor(int group) const { return groups[group].signs[1] >> 12; }
  RUDDLE_INLINE int code(int i) const { return grid_code(*this, i); }
  RUDDLE_INLINE float scale(int i) const { return odd_multiple(to_float(step) * kStepShare, factor(i / 32)); }
};

struct BlockIQ2_XS : QuantizedShape<256, 7, 16, false> {
  using Grid = GridIQ2_XS;
  static constexpr float kStepShare = 0.125F;
  Half step;
  uint16_t entries[32];  // An index of 9 bits, then 7 signs.
  uint8_t factors[8];
  RUDDLE_INLINE int entry(int n) const { return entries[n] & 511; }
  RUDDLE_INLINE uint32_t flags(int group) const {
    uint32_t bytes = 0;
    for (int n = 0; n < 4; ++n) bytes |= static_cast<uint32_t>(entries[4 * group + n] >> 9) << (8 * n);
    return with_parity_bits(bytes);
  }
  RUDDLE_INLINE int code(int i) const { return grid_code(*this, i); }
  RUDDLE_INLINE float scale(int i) const {
    return odd_multiple(to_float(step) * kStepShare, nibble_at(factors, i / 16, 1));
  }
};

struct BlockIQ2_S : QuantizedShape<256, 7, 16, false> {
  using Grid = GridIQ2_S;
  static constexpr int kHighStride = 2;
  static constexpr float kStepShare = 0.125F;
  Half step;
  uint8_t low[32];
  uint16_t signs[16];
  uint8_t high[8];
  uint8_t factors[8];
  RUDDLE_INLINE int entry(int n) const { return low[n] | ((high[n / 4] >> (n % 4 * kHighStride)) & 3) << 8; }
  RUDDLE_INLINE uint32_t flags(int group) const { return word_at(signs + 2 * group); }
  RUDDLE_INLINE int code(int i) const { return grid_code(*this, i); }
  RUDDLE_INLINE float scale(int i) const {
    return odd_multiple(to_float(step) * kStepShare, nibble_at(factors, i / 16, 1));
  }
};

struct BlockIQ3_XXS : QuantizedShape<256, 7, 32, false> {
  using Grid = GridIQ3_XXS;
  static constexpr float kStepShare = 0.25F;
  Half step;
  uint8_t low[64];
  uint16_t signs[16];  // For each group, 28 bits and then its factor.
  RUDDLE_INLINE int entry(int n) const { return low[n]; }
  RUDDLE_INLINE uint32_t flags(int group) const { return with_even_parity(word_at(signs + 2 * group)); }
  RUDDLE_INLINE uint32_t factor(int group) const { return signs[2 * group + 1] >> 12; }
  RUDDLE_INLINE int code(int i) const { return grid_code(*this, i); }
  RUDDLE_INLINE float scale(int i) const { return odd_multiple(to_float(step) * kStepShare, factor(i / 32)); }
};

struct BlockIQ3_S : QuantizedShape<256, 5, 32, false> {
  using Grid = GridIQ3_S;
  static constexpr int kHighStride = 1;
  static constexpr float kStepShare = 1;
  Half step;
  uint8_t low[64];
  uint8_t high[8];
  uint16_t signs[16];
  uint8_t factors[4];
  RUDDLE_INLINE int entry(int n) const { return low[n] | bit_at(high, n) << 8; }
  RUDDLE_INLINE uint32_t flags(int group) const { return word_at(signs + 2 * group); }
  RUDDLE_INLINE int code(int i) const { return grid_code(*this, i); }
  RUDDLE_INLINE float scale(int i) const {
    return odd_multiple(to_float(step), nibble_at(factors, i / 32, 1));
  }
};

static_assert(sizeof(BlockIQ4_NL) == 18 && sizeof(BlockIQ4_XS) == 136 && sizeof(BlockMXFP4) == 17 &&
              sizeof(BlockIQ1_S) == 50 && sizeof(BlockIQ1_M) == 56 && sizeof(BlockIQ2_XXS) == 66 &&
              sizeof(BlockIQ2_XS) == 74 && sizeof(BlockIQ2_S) == 82 && sizeof(BlockIQ3_XXS) == 98 &&
              sizeof(BlockIQ3_S) == 110);

}  // namespace ruddle
