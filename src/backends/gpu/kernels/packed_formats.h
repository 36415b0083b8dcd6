// The weight formats as the GPU stores them: a header of scales, then codes or plain floats.
// `unit` points at the start of a tile's unit, and `row` counts within the tile.
#pragma once

#include "backends/gpu/kernels/arguments.h"
#include "backends/gpu/kernels/packed_scales.h"
#include "backends/gpu/kernels/table_codes.h"

namespace ruddle::gpu {

template <class Block, int count>
struct Codes : LinearCodes<Block, count> {};
template <HasLevels Block, int count>
struct Codes<Block, count> : LevelCodes<Block, count> {};
template <HasGrid Block, int count>
struct Codes<Block, count> : GridCodes<Block, count> {};

// In global memory. Null for a format without one.
template <class Block>
RUDDLE_INLINE const Word* grid_of() {
  if constexpr (HasGrid<Block>) return device_grid<typename Block::Grid>.entries;
  return nullptr;
}

template <class Block>
struct QuantizedFormat {
  static constexpr int kUsedBits = Codes<Block, 1>::kUsedBits;
  static constexpr float kCodePerByte = 1.0F / (1 << (8 - kUsedBits));
  static constexpr int kUnitBytes = kUnitRowBytes<Block> * kTileSize;
  static constexpr int kHeaderBytes = kUnitRowBytes<Block> - 2 * Codes<Block, 1>::kRowBytes;
  static constexpr int kHeaderPlanes = kHeaderBytes / 16;

  RUDDLE_INLINE static int chunk_offset(int chunk) {
    return kHeaderPlanes * kPlaneBytes + chunk * Codes<Block, 1>::kRowBytes * kTileSize;
  }

  // What doesn't fill a plane follows the chunks, in narrower planes of 8, 4 and 2 bytes a row.
  RUDDLE_INLINE static int header_offset(int byte, int row) {
    if (byte < 16 * kHeaderPlanes) return byte / 16 * kPlaneBytes + row * 16 + byte % 16;
    const int width = byte < kHeaderBytes / 8 * 8 ? 8 : byte < kHeaderBytes / 4 * 4 ? 4 : 2;
    const int within = byte & (width - 1);
    return kUnitBytes - (kHeaderBytes - byte + within) * kTileSize + row * width + within;
  }

  struct Scales {
    Word words[ceil_div(kHeaderBytes, 4)];

    template <Reuse reuse>
    RUDDLE_INLINE void load(const char* unit, int row) {
      const auto piece = [&](int word) RUDDLE_INLINE_LAMBDA { return unit + header_offset(4 * word, row); };
      constexpr int kEights = 4 * kHeaderPlanes, kFours = kHeaderBytes / 8 * 2, kTwos = kHeaderBytes / 4;
      if constexpr (kHeaderPlanes > 0) load_words<reuse, kEights>(words, piece(0), 0);
      if constexpr ((kHeaderBytes & 8) != 0) load_words<reuse, 2>(words + kEights, piece(kEights), 0);
      if constexpr ((kHeaderBytes & 4) != 0) words[kFours] = gpu::load<Word>(piece(kFours));
      if constexpr ((kHeaderBytes & 2) != 0) words[kTwos] = gpu::load<uint16_t>(piece(kTwos));
    }

    template <class ChunkCodes>
    RUDDLE_INLINE GroupScale of(int chunk, int group, const ChunkCodes& codes) const {
      GroupScale scale = Header<Block>::scale(words, chunk, group);
      RUDDLE_UNROLL
      for (int half = 0; half < 2; ++half) {
        scale.of_half[half] *= codes.factor(group);
        if constexpr (Block::kHasOffset) scale.offsets[half] += kCentre<Block> * scale.of_half[half];
      }
      return scale;
    }
  };

  // What a lane holds of one row for one chunk.
  template <int slices>
  struct Fragment {
    Scales scales;
    Codes<Block, slices> codes;
    int chunk;

    RUDDLE_INLINE void load(const char* unit, int row, int chunk_in_unit, int first_slice) {
      chunk = chunk_in_unit;
      scales.template load<Reuse::kCached>(unit, row);
      codes.template load<Reuse::kCached>(unit + chunk_offset(chunk), row, first_slice);
    }

    RUDDLE_INLINE GroupScale scale_of(int group) const { return scales.of(chunk, group, codes); }
    RUDDLE_INLINE Word bytes(int slice, int group, int half) const {
      return codes.bytes(slice, group, half, grid_of<Block>());
    }

    RUDDLE_INLINE Float4 floats(int slice, int group, int half) const {
      const GroupScale scale = scale_of(group);
      const auto four =
          __builtin_convertvector(bits_as<Vector<int8_t, 4>>(bytes(slice, group, half)), Float4);
      return four * (scale.of_half[half] * kCodePerByte) + scale.offsets[half];
    }

    // In the order of staged halves.
    RUDDLE_INLINE Word2 halves(int slice, int group, int half) const {
      const GroupScale scale = scale_of(group);
      const auto factors = bits_as<Half2>(pack_halves(scale.of_half[half], scale.offsets[half]));
      const auto weights = [&](int pair) RUDDLE_INLINE_LAMBDA {
        const Half2 centred = centred_pair(slice, group, half, pair);
        return bits_as<Word>(Block::kHasOffset ? centred * factors.xx + factors.yy : centred * factors.xx);
      };
      return {weights(0), weights(1)};
    }

   private:
    RUDDLE_INLINE Word offset_bytes(int slice, int group, int half) const {
      if constexpr (HasLevels<Block> || HasGrid<Block>) {
        return bytes(slice, group, half) ^ 0x80808080;
      } else {
        return codes.offset_bytes(slice, group, half);
      }
    }

    // Codes `pair` and `pair + 2` of a quad. One that is placed under the right exponent reads as a power of
    // two plus the code, so nothing has to be converted.
    RUDDLE_INLINE Half2 centred_pair(int slice, int group, int half, int pair) const {
      if constexpr (kUsedBits == 4) {
        // Both nibbles of a byte lie within a half's mantissa, so neither needs a shift of its own.
        const int shift = half == 0 ? 4 : 0;
        const Word nibbles = codes.offset_nibbles(slice, group) >> (8 * pair);
        const Word biased = mask_and_set(nibbles, 0x000F000FU << shift, (0x6400U - 0x400 * shift) * 0x10001);
        return bits_as<Half2>(biased) - static_cast<_Float16>((1024 >> shift) + 8);
      } else {
        constexpr Word kExponents = (0x64 - 4 * (8 - kUsedBits)) * 0x01010101U;
        const Word offset = offset_bytes(slice, group, half);
        const Word biased = pair == 0 ? pick_bytes<0, 4, 2, 4>(offset, kExponents)
                                      : pick_bytes<1, 4, 3, 4>(offset, kExponents);
        return bits_as<Half2>(biased) - static_cast<_Float16>((1024 + 128) * kCodePerByte);
      }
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
      if constexpr (!__is_same(Block, BlockF16)) return pack_halves(floats(slice, group, half).xzyw);
      const Word2 pairs = stored(slice, group, half);
      return {pick_bytes<0, 1, 4, 5>(pairs[0], pairs[1]), pick_bytes<2, 3, 6, 7>(pairs[0], pairs[1])};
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
