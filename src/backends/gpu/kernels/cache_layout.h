// How the KV cache lies in GPU memory. Freestanding: shared by host and kernels.
//
// A pool is [page][KV head][tile of 16 keys], and a tile is its K side, then its V side. Tiles come in two
// forms:
//
//   plain   f16 operands, which the matrix unit reads as they are: one for every 16 channels, with a column
//           for each key in K and for each channel in V.
//   coded   Items of 4 keys by 8 channels, which attention expands into such operands. An item has as many
//           words as a code has bits, and a side is [word][item], then a scale for each key unless it is f16.
//           No byte holds codes of two keys, so that rows can be written at the same time. cache_codes.h has
//           the order of the bits.
#pragma once

#include "backends/gpu/kernels/layouts.h"
#include "quant/cache_rotation.h"

namespace ruddle::gpu {

inline constexpr int kPageKeys = 32;
inline constexpr int kPageKeyTiles = kPageKeys / kTileSize;
inline constexpr int kRecentKeys = 3 * kPageKeys;  // See kRecentPages.

inline constexpr int kStoreThreads = 128;  // In a block of the kernel that writes the cache.

inline constexpr int kHalfBits = 16;
inline constexpr int kItemKeys = 4;
inline constexpr int kItemChannels = 8;

// An f16 head of another size is padded with zeros. Gives 0 for a head that is too large.
constexpr int padded_head_size(int head_size) {
  for (const int size : kHeadSizes) {
    if (size >= head_size) return size;
  }
  return 0;
}

// Elsewhere f16 is coded too: the portable tile reads an operand many times, and a larger head would leave no
// room for a second tile in shared memory.
constexpr bool has_plain_tiles(const Family& family, int head_size) {
  return family.matrix_unit != MatrixUnit::kPortable && head_size <= 256;
}

constexpr int tile_items(int head_size) { return kTileSize * head_size / (kItemKeys * kItemChannels); }
constexpr int word_plane_bytes(int head_size) { return tile_items(head_size) * 4; }

// Neighbouring items go to neighbouring operands, and so to different banks of shared memory.
constexpr int item_index(int head_size, unsigned key, unsigned channel) {
  return (key / kItemKeys * 2 + channel / kItemChannels % 2) * (head_size / kTileSize) + channel / kTileSize;
}

constexpr int tile_side_bytes(int head_size, int bits) {
  return bits * word_plane_bytes(head_size) + (bits < kHalfBits ? kTileSize * 2 : 0);
}

}  // namespace ruddle::gpu
