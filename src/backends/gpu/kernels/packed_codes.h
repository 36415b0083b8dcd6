// The codes of a packed unit, which depend only on a format's bit count.
//
// A chunk is four slices. Slice s holds, for each of the chunk's four groups, weights 4s to 4s + 3 of each
// half: exactly one quad of a matrix tile. Codes are centred and stored in two's complement, top bits
// first, so masking yields signed bytes worth code * 2^(8 - bits) and no zero point has to be subtracted.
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

// `count` neighbouring slices of one row.
template <int bits, int count>
struct Slices {
  static constexpr int kTopWords = bits == 8 ? 8 : 4;  // For each slice: whole bytes, or the top nibbles.
  static constexpr int kRestWords = bits - kTopWords;  // The one or two bits below those.
  static constexpr int kRestPlanesOffset = kTopWords * kPlaneBytes;
  static constexpr Word kRestMask = ((1U << kRestWords) - 1) * 0x01010101U << (4 - kRestWords);

  Word top[count * kTopWords];
  Word rest[count * (kRestWords > 0 ? kRestWords : 1)];

  template <Reuse reuse>
  RUDDLE_INLINE void load(const char* chunk, int first_slice) {
    load_words<reuse, count * kTopWords>(top, chunk, first_slice * kTopWords);
    if constexpr (kRestWords > 0) {
      load_words<reuse, count * kRestWords>(rest, chunk + kRestPlanesOffset, first_slice * kRestWords);
    }
  }

  RUDDLE_INLINE void store(char* chunk, int first_slice) const {
    RUDDLE_UNROLL
    for (int i = 0; i < count * kTopWords; ++i) {
      gpu::store(chunk + word_offset(first_slice * kTopWords + i), top[i]);
    }
    RUDDLE_UNROLL
    for (int i = 0; i < count * kRestWords; ++i) {
      gpu::store(chunk + kRestPlanesOffset + word_offset(first_slice * kRestWords + i), rest[i]);
    }
  }

  // Four signed bytes.
  RUDDLE_INLINE Word bytes(int slice, int group, int half) const {
    if constexpr (bits == 8) return top[slice * 8 + group * 2 + half];
    Word value = (top[slice * 4 + group] << (4 * half)) & 0xF0F0F0F0;
    if constexpr (kRestWords > 0) {
      const int bit = (group * 2 + half) * kRestWords;
      const int shift = bit % 8 - (4 - kRestWords);
      const Word word = rest[slice * kRestWords + bit / 8];
      value |= (shift >= 0 ? word >> shift : word << -shift) & kRestMask;
    }
    return value;
  }

  // The inverse of bytes(), on slices that start as zeros.
  RUDDLE_INLINE void set_bytes(int slice, int group, int half, Word value) {
    if constexpr (bits == 8) {
      top[slice * 8 + group * 2 + half] = value;
    } else {
      top[slice * 4 + group] |= (value & 0xF0F0F0F0) >> (4 * half);
    }
    if constexpr (kRestWords > 0) {
      const int bit = (group * 2 + half) * kRestWords;
      rest[slice * kRestWords + bit / 8] |= (value & kRestMask) >> (4 - kRestWords) << (bit % 8);
    }
  }
};

}  // namespace ruddle::gpu
