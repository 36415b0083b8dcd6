// The weight formats as the GPU stores them: a header of scales, then codes or plain floats.
// `unit` points at the start of a tile's unit, and `row` counts within the tile.
#pragma once

#include "backends/gpu/kernels/arguments.h"
#include "backends/gpu/kernels/packed_codes.h"

namespace ruddle::gpu {

inline constexpr int kUnitGroups = kUnitWeights / kGroupWeights;

// weight = scale * centred code + offset
struct GroupScale {
  float of_half[2];
  float offset;
};

RUDDLE_INLINE float half_at(Word word, int index) { return bits_as<Half2>(word)[index]; }
RUDDLE_INLINE Word byte_at(Word word, int index) { return (word >> (8 * index)) & 0xFF; }

// A header keeps the file's own scale bytes. It gives their place in a unit's blocks, and decodes them.
// The formats with blocks of 32 have eight f16 steps, then eight minimums if the format has them.
template <class Block>
struct Header {
  static constexpr int kPlanes = Block::kHasOffset ? 2 : 1;
  Word words[4 * kPlanes];

  // Offset of the header's i-th 16-bit field from the unit's first block.
  RUDDLE_INLINE static int source_offset(int i) {
    return i % kUnitGroups * int{sizeof(Block)} + i / kUnitGroups * 2;
  }

  RUDDLE_INLINE GroupScale scale(int chunk, int group, Half) const {
    const float step = field(0, chunk, group);
    if constexpr (Block::kHasOffset) return {{step, step}, field(4, chunk, group)};
    return {{step, step}, 0};
  }

 private:
  RUDDLE_INLINE float field(int first, int chunk, int group) const {
    const Word early = words[first + group / 2], late = words[first + 2 + group / 2];
    return half_at(chunk == 0 ? early : late, group % 2);
  }
};

struct SixBitHeader {
  static constexpr int kPlanes = 1;
  Word words[4];  // A SixBitScales.

  RUDDLE_INLINE static int source_offset(int i) { return 2 * i; }

  RUDDLE_INLINE GroupScale scale(int chunk, int group, Half) const {
    const float step = half_at(words[0], 0) * static_cast<float>(byte_at(fields(chunk, 0), group));
    return {{step, step}, -half_at(words[0], 1) * static_cast<float>(byte_at(fields(chunk, 1), group))};
  }

 private:
  // A chunk's four scales, or four minimums, a byte each.
  RUDDLE_INLINE Word fields(int chunk, int which) const {
    const Word early = words[1 + which] & 0x3F3F3F3F;
    const Word late = ((words[3] >> (4 * which)) & 0x0F0F0F0F) | ((words[1 + which] >> 2) & 0x30303030);
    return chunk == 0 ? early : late;
  }
};

template <>
struct Header<BlockQ4_K> : SixBitHeader {};
template <>
struct Header<BlockQ5_K> : SixBitHeader {};

// Sixteen signed scales. The f16 step that multiplies them is the unit's tail.
template <>
struct Header<BlockQ6_K> {
  static constexpr int kPlanes = 1;
  Word words[4];

  RUDDLE_INLINE static int source_offset(int i) { return __builtin_offsetof(BlockQ6_K, scales) + 2 * i; }

  RUDDLE_INLINE GroupScale scale(int chunk, int group, Half tail) const {
    const Word early = words[group / 2], late = words[2 + group / 2];
    const auto of_half = [&](int half) RUDDLE_INLINE_LAMBDA {
      const auto factor = static_cast<int8_t>(byte_at(chunk == 0 ? early : late, group % 2 * 2 + half));
      return to_float(tail) * static_cast<float>(factor);
    };
    return {{of_half(0), of_half(1)}, 0};
  }
};

template <class Block>
struct QuantizedFormat {
  static constexpr int kBits = Block::kBits;
  static constexpr int kUnitBytes = kUnitRowBytes<Block> * kTileSize;
  static constexpr int kHeaderPlanes = Header<Block>::kPlanes;
  // Two bytes a row that don't fill a plane follow the last one.
  static constexpr int kTailOffset = (kHeaderPlanes + 2 * kBits) * kPlaneBytes;
  static constexpr bool kHasTail = kTailOffset < kUnitBytes;
  static constexpr int kCentre = Block::kHasOffset ? 1 << (kBits - 1) : 0;
  static constexpr float kCodePerByte = 1.0F / (1 << (8 - kBits));

  RUDDLE_INLINE static int chunk_offset(int chunk, int row) {
    return (kHeaderPlanes + chunk * kBits) * kPlaneBytes + row * 16;
  }

  struct Scales {
    Header<Block> header;
    Half tail;

    template <Reuse reuse>
    RUDDLE_INLINE void load(const char* unit, int row) {
      load_words<reuse, 4 * kHeaderPlanes>(header.words, unit + row * 16, 0);
      tail.bits = kHasTail ? gpu::load<uint16_t>(unit + kTailOffset + row * 2) : 0;
    }

    RUDDLE_INLINE GroupScale of(int chunk, int group) const {
      GroupScale scale = header.scale(chunk, group, tail);
      if constexpr (Block::kHasOffset) scale.offset += kCentre * scale.of_half[0];
      return scale;
    }
  };

  // What a lane holds of one row for one chunk.
  template <int slices>
  struct Fragment {
    Scales scales;
    Slices<kBits, slices> codes;
    int chunk;

    RUDDLE_INLINE void load(const char* unit, int row, int chunk_in_unit, int first_slice) {
      chunk = chunk_in_unit;
      scales.template load<Reuse::kCached>(unit, row);
      codes.template load<Reuse::kCached>(unit + chunk_offset(chunk, row), first_slice);
    }

    RUDDLE_INLINE Float4 floats(int slice, int group, int half) const {
      const GroupScale scale = scales.of(chunk, group);
      const auto bytes = bits_as<Vector<int8_t, 4>>(codes.bytes(slice, group, half));
      return __builtin_convertvector(bytes, Float4) * (scale.of_half[half] * kCodePerByte) + scale.offset;
    }

    RUDDLE_INLINE Word2 halves(int slice, int group, int half) const {
      // A byte placed under this exponent reads as a power of two plus its code: no conversion needed.
      constexpr Word kExponents = (0x64 - 4 * (8 - kBits)) * 0x01010101U;
      constexpr auto kBias = static_cast<_Float16>((1024 + 128) * kCodePerByte);
      const GroupScale scale = scales.of(chunk, group);
      const auto factors =
          bits_as<Half2>(pack_halves(scale.of_half[Block::kHasOffset ? 0 : half], scale.offset));
      const Word unsigned_bytes = codes.bytes(slice, group, half) ^ 0x80808080;
      const auto weights = [&](Word biased) RUDDLE_INLINE_LAMBDA {
        const Half2 centred = bits_as<Half2>(biased) - kBias;
        return bits_as<Word>(Block::kHasOffset ? centred * factors.xx + factors.yy : centred * factors.xx);
      };
      return {weights(pick_bytes<0, 4, 1, 4>(unsigned_bytes, kExponents)),
              weights(pick_bytes<2, 4, 3, 4>(unsigned_bytes, kExponents))};
    }
  };
};

// Plain floats, in the order [chunk][group][slice][half][4]. Too bulky to hold, they are read as needed.
template <class Block>
struct FloatFormat {
  static constexpr int kUnitBytes = kUnitRowBytes<Block> * kTileSize;
  static constexpr int kQuadWords = sizeof(Block);

  RUDDLE_INLINE static int quad_offset(int chunk, int group, int slice, int half) {
    return word_offset(half * kQuadWords) +
           ((chunk * kChunkGroups + group) * kChunkSlices + slice) * kQuadWords / 2 * kPlaneBytes;
  }

  template <int slices>
  struct Fragment {
    const char* start;

    RUDDLE_INLINE void load(const char* unit, int row, int chunk, int first_slice) {
      start = unit + row * 16 + quad_offset(chunk, 0, first_slice, 0);
    }

    RUDDLE_INLINE Float4 floats(int slice, int group, int half) const {
      if constexpr (__is_same(Block, BlockF32)) {
        return gpu::load<Float4>(start + quad_offset(0, group, slice, half));
      } else if constexpr (__is_same(Block, BlockF16)) {
        return __builtin_convertvector(bits_as<Vector<_Float16, 4>>(stored(slice, group, half)), Float4);
      } else {
        const Word2 pairs = stored(slice, group, half);
        return bits_as<Float4>(
            Word4{pairs[0] << 16, pairs[0] & 0xFFFF0000, pairs[1] << 16, pairs[1] & 0xFFFF0000});
      }
    }

    RUDDLE_INLINE Word2 halves(int slice, int group, int half) const {
      return __is_same(Block, BlockF16) ? stored(slice, group, half)
                                        : pack_halves(floats(slice, group, half));
    }

   private:
    RUDDLE_INLINE Word2 stored(int slice, int group, int half) const {
      const auto both = gpu::load<Word4>(start + quad_offset(0, group, slice, 0));
      return half == 0 ? both.lo : both.hi;
    }
  };
};

template <class Block, bool quantized = Block::kQuantized>
struct Packed : QuantizedFormat<Block> {};
template <class Block>
struct Packed<Block, false> : FloatFormat<Block> {};

template <class Block>
RUDDLE_INLINE char* unit_address(const Matrix& matrix, int tile, int unit) {
  return matrix.packed +
         static_cast<size_t>(static_cast<Word>(tile * matrix.units + unit)) * Packed<Block>::kUnitBytes;
}

}  // namespace ruddle::gpu
