// The codes of a packed chunk.
//
// A chunk is four slices. Slice s holds, for each of the chunk's four groups, weights 4s to 4s + 3 of each
// half: exactly one quad of a matrix tile. A codes type holds `count` neighbouring slices of one row, and
// has:
//
//   kRowBytes                        What a row's chunk takes.
//   load(chunk, row, first_slice)
//   bytes(slice, group, half, grid)  Four signed bytes, each a centred code * 2^(8 - kUsedBits).
//   factor(group)                    A part of the group's scale that lies among the codes, or 1.
//   pack(source, chunk, row, slice)  One slice's share of filling the chunk from the file's blocks.
#pragma once

#include "backends/gpu/kernels/layouts.h"
#include "backends/gpu/kernels/primitives/primitives.h"

namespace ruddle::gpu {

inline constexpr int kChunkSlices = 4;
inline constexpr int kChunkGroups = kChunkWeights / kGroupWeights;

// Whether other waves will want the same bytes.
enum class Reuse { kNone, kCached };

// Word `index` of a row, in a run of planes whose first byte for that row is at `planes`.
RUDDLE_INLINE int word_offset(int index) { return index / 4 * kPlaneBytes + index % 4 * 4; }

// `first` is a multiple of n.
template <Reuse reuse, int n>
RUDDLE_INLINE void load_words(Word* words, const char* planes, int first) {
  const char* start = planes + word_offset(first);
  if constexpr (n == 1) {
    words[0] = load<Word>(start);
  } else if constexpr (n == 2) {
    const auto pair = load<Word2>(start);
    words[0] = pair[0];
    words[1] = pair[1];
  } else {
    RUDDLE_UNROLL
    for (int i = 0; i < n; i += 4) {
      const char* piece = start + word_offset(i);
      const Word4 four = reuse == Reuse::kNone ? load_streaming(piece) : load<Word4>(piece);
      RUDDLE_UNROLL
      for (int j = 0; j < 4; ++j) words[i + j] = four[j];
    }
  }
}

RUDDLE_INLINE Word byte_at(Word word, int index) { return (word >> (8 * index)) & 0xFF; }

// Columns count from the start of the unit.
template <class Block>
struct SourceChunk {
  const Block* blocks;
  Word first;
  Word end;  // Of the row. Codes past it are zeros.
};

// The stored code that stands for 0.
template <class Block>
inline constexpr int kCentre = Block::kHasOffset ? 1 << (Block::kBits - 1) : 0;

// Codes are centred and stored in two's complement, top bits first, so masking yields signed bytes and no
// zero point has to be subtracted.
template <class Block, int count>
struct LinearCodes {
  static constexpr int kUsedBits = Block::kBits;
  static constexpr int kRowBytes = kUsedBits * kChunkWeights / 8;
  // A slice has a word for each bit of a code: first those of its top field, then of the one or two below.
  static constexpr int kTopBits = kUsedBits == 8 ? 8 : kUsedBits >= 4 ? 4 : 2;
  static constexpr int kRestBits = kUsedBits - kTopBits;
  static constexpr int kRestShift = 8 - kUsedBits;
  static constexpr int kRestPlanesOffset = kTopBits * kPlaneBytes;
  static constexpr Word kTopMask = ((1U << kTopBits) - 1) * 0x01010101U << (8 - kTopBits);
  static constexpr Word kRestMask = ((1U << kRestBits) - 1) * 0x01010101U << kRestShift;
  static constexpr Word kSignBits = 0xFFFFFFFF / ((1U << kTopBits) - 1) << (kTopBits - 1);

  Word top[count * kTopBits];
  Word rest[count * (kRestBits > 0 ? kRestBits : 1)];

  template <Reuse reuse>
  RUDDLE_INLINE void load(const char* chunk, int row, int first_slice) {
    load_words<reuse, count * kTopBits>(top, chunk + row * 16, first_slice * kTopBits);
    if constexpr (kRestBits > 0) {
      load_words<reuse, count * kRestBits>(rest, chunk + row * 16 + kRestPlanesOffset,
                                           first_slice * kRestBits);
    }
  }

  RUDDLE_INLINE Word bytes(int slice, int group, int half, const Word*) const {
    return assemble(slice, group * 2 + half, 0);
  }

  // Each byte plus 128. One flip of the sign bits serves all of a word's quads.
  RUDDLE_INLINE Word offset_bytes(int slice, int group, int half) const {
    return assemble(slice, group * 2 + half, kSignBits);
  }

  // For codes of four bits: a group's eight, each plus 8. Those of its first half are the high nibbles.
  RUDDLE_INLINE Word offset_nibbles(int slice, int group) const {
    return top[slice * kTopBits + group] ^ kSignBits;
  }

  RUDDLE_INLINE static float factor(int) { return 1; }

  RUDDLE_INLINE static void pack(const SourceChunk<Block>& source, char* chunk, int row, int slice) {
    LinearCodes<Block, 1> codes = {};
    RUDDLE_UNROLL
    for (int quad = 0; quad < 2 * kChunkGroups; ++quad) {
      const Word first = source.first + quad * 16 + slice * 4;
      if (first >= source.end) continue;
      Word bytes = 0;
      RUDDLE_ROLLED
      for (Word i = 0; i < 4; ++i) {
        const int code =
            source.blocks[first / Block::kWeights].code((first + i) % Block::kWeights) - kCentre<Block>;
        bytes |= ((static_cast<Word>(code) << kRestShift) & 0xFF) << (8 * i);
      }
      codes.top[quad * kTopBits / 8] |= (bytes & kTopMask) >> (quad * kTopBits % 8);
      codes.rest[quad * kRestBits / 8] |= (bytes & kRestMask) >> kRestShift << (quad * kRestBits % 8);
    }
    char* own = chunk + row * 16;
    RUDDLE_UNROLL
    for (int i = 0; i < kTopBits; ++i) store(own + word_offset(slice * kTopBits + i), codes.top[i]);
    RUDDLE_UNROLL
    for (int i = 0; i < kRestBits; ++i)
      store(own + kRestPlanesOffset + word_offset(slice * kRestBits + i), codes.rest[i]);
  }

 private:
  RUDDLE_INLINE Word assemble(int slice, int quad, Word flips) const {
    Word value = ((top[slice * kTopBits + quad * kTopBits / 8] ^ flips) << (quad * kTopBits % 8)) & kTopMask;
    if constexpr (kRestBits > 0) {
      const int shift = quad * kRestBits % 8 - kRestShift;
      const Word word = rest[slice * kRestBits + quad * kRestBits / 8];
      value |= (shift >= 0 ? word >> shift : word << -shift) & kRestMask;
    }
    return value;
  }
};

}  // namespace ruddle::gpu
