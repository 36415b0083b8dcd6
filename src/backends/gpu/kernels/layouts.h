// How weights and activations lie in GPU memory. Freestanding: shared by host and kernels.
#pragma once

#include <stddef.h>

#include "backends/gpu/kernels/targets.h"
#include "quant/blocks.h"

namespace ruddle::gpu {

inline constexpr int kTileSize = 16;  // Rows, tokens or keys in a tile.
// One operand of a tile step: 16 columns of 16 halves or 32 bytes, in the order its lanes read it.
inline constexpr int kOperandBytes = 512;

// Weights are [tile of 16 rows][unit of 256 columns][plane][row][16 bytes], so that neighbouring lanes read
// neighbouring rows with aligned 16-byte loads. A unit's planes are its header and its two chunks.
inline constexpr int kGroupWeights = 32;   // Share a scale, or two.
inline constexpr int kChunkWeights = 128;  // One turn of a matrix product's main loop.
inline constexpr int kUnitWeights = 256;
inline constexpr int kPlaneBytes = kTileSize * 16;

// A row's share of a unit: exactly the bytes that GGUF spends on those weights.
template <class Block>
inline constexpr int kUnitRowBytes = sizeof(Block) * (kUnitWeights / Block::kWeights);

RUDDLE_INLINE int unit_bytes(WeightType type) {
  return visit_format(type, []<class Block>() { return kUnitRowBytes<Block> * kTileSize; });
}

// A matrix-vector block keeps its format's grid in shared memory, after its input. An entry takes a word.
template <class Block>
inline constexpr int kGridBytes = 0;
template <HasGrid Block>
inline constexpr int kGridBytes<Block> = 2 * sizeof(Block::Grid::kEntries);

RUDDLE_INLINE int grid_bytes(WeightType type) {
  return visit_format(type, []<class Block>() { return kGridBytes<Block>; });
}

// In a gated matrix a tile holds eight gate rows, then the same eight up rows.
inline constexpr int kGatedRows = kTileSize / 2;

// Activations staged for a matrix product are [chunk][tile of 16 tokens][this many bytes]: eight f16
// operands, or four int8 operands followed by [group][token] ActivationScale. A quad of halves is in the
// order 0, 2, 1, 3, as masking a word of codes yields every other one.
struct alignas(8) ActivationScale {
  float step;
  float sum;  // Of the group's values, for formats with an offset.
};

constexpr int staged_tile_bytes(Operands operands) {
  return operands == Operands::kF16 ? 8 * kOperandBytes
                                    : 4 * (kOperandBytes + kTileSize * int{sizeof(ActivationScale)});
}

// RDNA 3 wants each weight in two lanes. Each unpacks one of two rows, and they trade through shared memory.
constexpr bool trades_weights(const Family& family) { return family.matrix_unit == MatrixUnit::kWmmaRdna3; }

constexpr int gemm_stage_bytes(const GemmShape& shape, Operands operands) {
  return shape.token_tiles * staged_tile_bytes(operands) / shape.stages;
}

// Two stages that take turns, then each wave's place for trading.
constexpr int gemm_shared_bytes(const Family& family, const GemmShape& shape, Operands operands) {
  return 2 * gemm_stage_bytes(shape, operands) +
         (trades_weights(family) ? shape.waves * shape.row_tiles * kOperandBytes : 0);
}

// A matrix-vector block keeps its input in shared memory, after room for its partial sums.
inline constexpr int kMatvecThreads = 256;
struct alignas(16) QuantizedUnit {
  int8_t codes[kUnitWeights];
  ActivationScale scales[kUnitWeights / kGroupWeights];
};
struct alignas(16) MatvecSums {
  float products[2][kMatvecThreads];  // Alternating between tiles, so that one barrier a tile is enough.
  float squares[kMatvecThreads / kTileSize];
};

// A few tokens are quantized beforehand, and a lane multiplies each weight by so many at once.
inline constexpr int kFewTokens = 4;
inline constexpr int kMostQuantizingBlocks = kTileSize;
struct alignas(16) FewTokenUnit {
  QuantizedUnit tokens[kFewTokens];
};
struct alignas(16) MatvecFewShared {
  float products[2][kFewTokens][kMatvecThreads];
  FewTokenUnit inputs[kMatvecThreads / kTileSize];  // Each is used by one lane group only.
};
constexpr int few_shared_bytes(int threads) {
  return sizeof(MatvecFewShared::products) + threads / kTileSize * sizeof(FewTokenUnit);
}

// A wave of the router multiplies so many experts by so many tokens.
inline constexpr int kRouteExperts = 4;
inline constexpr int kRouteTokens = 4;
inline constexpr int kMostRouteSplits = 8;
inline constexpr int kMostExperts = 1024;
inline constexpr int kRouteSharedBytes = 16 * 1024;
inline constexpr int kSortThreads = kMostExperts;
inline constexpr int kSortSharedBytes = 16 * 1024;

inline constexpr int kRowThreads = 256;     // In the kernels that work through one row.
inline constexpr int kRowSharedBytes = 64;  // For their reductions.
inline constexpr int kReadProbeBlockBytes = 32 * 1024;
inline constexpr int kSampleThreads = 1024;
inline constexpr int kSampleSharedBytes = 36 * 1024;
inline constexpr int kMaxSharedBytes = 64 * 1024;

}  // namespace ruddle::gpu
