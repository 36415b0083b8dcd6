// The rotation that precedes compression of the KV cache. Freestanding: GPU kernels include this too.
//
// A head is [odd_factor blocks][a power of two channels]. Each of the rotation's rounds flips the signs of
// some channels and then mixes: a Walsh-Hadamard transform within each block, and reflections across the
// blocks. A reflection takes 2/n of their sum from each of n values. Three or five blocks have one
// reflection; nine are 3 x 3, and reflected along both axes. The mix, scaled to keep norms, is its own
// inverse. One round would leave a head with a single huge channel far from Gaussian.
#pragma once

#include <stdint.h>

#include "base/arithmetic.h"

namespace ruddle {

// The heads that can be compressed. The build reads this line too, and makes attention kernels for each.
inline constexpr int kHeadSizes[] = {64, 80, 96, 128, 192, 256, 512, 576};

inline constexpr int kRotationRounds = 2;
inline constexpr int kLevelUnit = 128;  // See cache_type.h.

constexpr bool can_compress(int head_size) {
  bool listed = false;
  for (const int size : kHeadSizes) listed |= size == head_size;
  return listed;
}

constexpr int odd_factor(int head_size) { return head_size / (head_size & -head_size); }

// Channel c changes sign if bit c / kSignLanes % 32 of rotation_signs(round, c % kSignLanes) is set.
inline constexpr int kSignLanes = 16;

// A head with one huge channel comes out as the spectrum of the second round's signs, wherever that channel
// is. With most signs, that fits the codebooks badly at some head size, with up to 80% more error. This seed
// had the least error, at its worst head size and codebook, of 600,000 that were tried on such heads.
inline constexpr uint32_t kSignSeed = 34790657;

RUDDLE_INLINE constexpr uint32_t rotation_signs(int round, int lane) {
  uint32_t x = (kSignSeed + static_cast<uint32_t>(round * kSignLanes + lane)) * 0x9E3779B9U;
  x = (x ^ (x >> 16)) * 0x85EBCA6BU;
  return x ^ (x >> 13);
}

}  // namespace ruddle
