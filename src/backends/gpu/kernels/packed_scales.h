// A unit's header, which keeps the file's own scale bytes. For each format, Header<Block> gives:
//
//   source_offset(i)            Where the header's i-th byte lies, from the unit's first block.
//   scale(words, chunk, group)  Decodes them. Only `chunk` may be unknown while compiling.
#pragma once

#include "backends/gpu/kernels/packed_codes.h"

namespace ruddle::gpu {

inline constexpr int kUnitGroups = kUnitWeights / kGroupWeights;

// For each half of a group, weight = scale * centred code + offset.
struct GroupScale {
  float of_half[2];
  float offsets[2];
};

// Inputs come with the sum of a whole group, which goes with the second half's offset. If the first half has
// another, its inputs are summed again, as a product with ones.
template <class Block>
inline constexpr bool kHasHalfOffsets = Block::kHasOffset && Block::kScaleSpan < kGroupWeights;
RUDDLE_INLINE float first_half_excess(const GroupScale& scale) { return scale.offsets[0] - scale.offsets[1]; }

RUDDLE_INLINE float half_at(Word word, int index) { return bits_as<Half2>(word)[index]; }
RUDDLE_INLINE float float_of_byte(Word word, int index) { return static_cast<float>(byte_at(word, index)); }
RUDDLE_INLINE Word of_chunk(int chunk, Word early, Word late) { return chunk == 0 ? early : late; }

// The formats with blocks of 32 have eight f16 steps, then eight minimums if the format has them.
template <class Block>
struct Header {
  RUDDLE_INLINE static int source_offset(int i) {
    return i / 2 % kUnitGroups * int{sizeof(Block)} + i / 2 / kUnitGroups * 2 + i % 2;
  }

  RUDDLE_INLINE static GroupScale scale(const Word* words, int chunk, int group) {
    const auto field = [&](int first) RUDDLE_INLINE_LAMBDA {
      return half_at(of_chunk(chunk, words[first + group / 2], words[first + 2 + group / 2]), group % 2);
    };
    if constexpr (Block::kHasOffset) return {{field(0), field(0)}, {field(4), field(4)}};
    return {{field(0), field(0)}, {}};
  }
};

template <int first>
struct BytesFrom {
  RUDDLE_INLINE static int source_offset(int i) { return first + i; }
};

struct SixBitHeader : BytesFrom<0> {
  RUDDLE_INLINE static GroupScale scale(const Word* words, int chunk, int group) {
    const auto field = [&](int which) RUDDLE_INLINE_LAMBDA {
      const Word early = words[1 + which] & 0x3F3F3F3F;
      const Word late = ((words[3] >> (4 * which)) & 0x0F0F0F0F) | ((words[1 + which] >> 2) & 0x30303030);
      return half_at(words[0], which) * float_of_byte(of_chunk(chunk, early, late), group);
    };
    return {{field(0), field(0)}, {-field(1), -field(1)}};
  }
};

template <>
struct Header<BlockQ4_K> : SixBitHeader {};
template <>
struct Header<BlockQ5_K> : SixBitHeader {};

template <>
struct Header<BlockQ2_K> {
  RUDDLE_INLINE static int source_offset(int i) { return i < 16 ? i : i + int{sizeof(BlockQ2_K::low)}; }

  RUDDLE_INLINE static GroupScale scale(const Word* words, int chunk, int group) {
    const auto field = [&](int which, int half) RUDDLE_INLINE_LAMBDA {
      const Word factors =
          of_chunk(chunk, words[group / 2], words[2 + group / 2]) >> (4 * which) & 0x0F0F0F0F;
      return half_at(words[4], which) * float_of_byte(factors, group % 2 * 2 + half);
    };
    return {{field(0, 0), field(0, 1)}, {-field(1, 0), -field(1, 1)}};
  }
};

template <>
struct Header<BlockQ3_K> : BytesFrom<__builtin_offsetof(BlockQ3_K, factors)> {
  RUDDLE_INLINE static GroupScale scale(const Word* words, int chunk, int group) {
    const Word factors = (words[group / 2] >> (4 * chunk) & 0x0F0F0F0F) |
                         (words[2] >> (4 * chunk + group / 2 * 2) & 0x03030303) << 4;
    const float step = half_at(words[3], 0);
    const auto of_half = [&](int half) RUDDLE_INLINE_LAMBDA {
      return step * float_of_byte(factors, group % 2 * 2 + half) - 32 * step;
    };
    return {{of_half(0), of_half(1)}, {}};
  }
};

template <>
struct Header<BlockQ6_K> : BytesFrom<__builtin_offsetof(BlockQ6_K, scales)> {
  RUDDLE_INLINE static GroupScale scale(const Word* words, int chunk, int group) {
    const Word factors = of_chunk(chunk, words[group / 2], words[2 + group / 2]);
    const auto of_half = [&](int half) RUDDLE_INLINE_LAMBDA {
      return half_at(words[4], 0) *
             static_cast<float>(static_cast<int8_t>(byte_at(factors, group % 2 * 2 + half)));
    };
    return {{of_half(0), of_half(1)}, {}};
  }
};

template <>
struct Header<BlockIQ4_XS> : BytesFrom<0> {
  RUDDLE_INLINE static GroupScale scale(const Word* words, int chunk, int group) {
    const Word factor =
        (words[1] >> (16 * chunk) >> (4 * group) & 15) | (words[0] >> (8 * chunk) >> (12 + 2 * group) & 48);
    const float step = half_at(words[0], 0), scale = step * static_cast<float>(factor) - 32 * step;
    return {{scale, scale}, {}};
  }
};

template <>
struct Header<BlockMXFP4> {
  RUDDLE_INLINE static int source_offset(int i) { return i * int{sizeof(BlockMXFP4)}; }

  RUDDLE_INLINE static GroupScale scale(const Word* words, int chunk, int group) {
    const float scale = BlockMXFP4::scale_of(byte_at(of_chunk(chunk, words[0], words[1]), group));
    return {{scale, scale}, {}};
  }
};

// The factors' nibbles, unless the codes hold them, and then the step.
template <HasGrid Block>
struct Header<Block> {
  static constexpr bool kHasFactors = requires { Block::factors; };

  RUDDLE_INLINE static int source_offset(int i) {
    if constexpr (kHasFactors) {
      constexpr int kBytes = sizeof(Block::factors);
      return i < kBytes ? int{sizeof(Block)} - kBytes + i : i - kBytes;
    }
    return i;
  }

  RUDDLE_INLINE static GroupScale scale(const Word* words, int chunk, int group) {
    const float step =
        half_at(words[kHasFactors ? kGroupWeights / Block::kScaleSpan : 0], 0) * Block::kStepShare;
    const auto of_half = [&](int half) RUDDLE_INLINE_LAMBDA {
      if constexpr (!kHasFactors) {
        return step;
      } else if constexpr (Block::kScaleSpan == kGroupWeights) {
        return odd_multiple(step, words[0] >> (16 * chunk) >> (4 * group) & 15);
      } else {
        return 2 * step *
                   float_of_byte(of_chunk(chunk, words[0], words[1]) >> (4 * half) & 0x0F0F0F0F, group) +
               step;
      }
    };
    return {{of_half(0), of_half(1)}, {}};
  }
};

template <>
struct Header<BlockIQ1_M> : BytesFrom<__builtin_offsetof(BlockIQ1_M, factors)> {
  RUDDLE_INLINE static GroupScale scale(const Word* words, int chunk, int group) {
    const float step = to_float(BlockIQ1_M::step_of(words[0], words[1])) * BlockIQ1_M::kStepShare;
    const Word factors = of_chunk(chunk, words[0], words[1]) >> (group / 2 * 16 + group % 2 * 6);
    return {{odd_multiple(step, factors & 7), odd_multiple(step, factors >> 3 & 7)}, {}};
  }
};

}  // namespace ruddle::gpu
