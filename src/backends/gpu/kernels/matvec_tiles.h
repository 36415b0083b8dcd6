// What the matrix-vector kernels share. The grid's y is the token.
//
// Sixteen lanes take a unit, one row each, so a lane needs no neighbour until its tile is done and unpacks
// each header once. A block's lane groups share out a tile's units, and the block walks through tiles.
#pragma once

#include "backends/gpu/kernels/activations.h"
#include "backends/gpu/kernels/packed_formats.h"

namespace ruddle::gpu {

template <class Block>
struct RowUnit {
  using Format = Packed<Block>;
  typename Format::Scales scales;
  Codes<Block, kChunkSlices> chunks[2];
  const Word* grid = nullptr;

  RUDDLE_INLINE void load(const char* unit, int row) {
    scales.template load<Reuse::kNone>(unit, row);
    RUDDLE_UNROLL
    for (int chunk = 0; chunk < 2; ++chunk) {
      chunks[chunk].template load<Reuse::kNone>(unit + Format::chunk_offset(chunk), row, 0);
    }
  }

  // Copies the format's grid, if it has one, to `place` in shared memory. The whole block calls it.
  RUDDLE_INLINE void share_grid(void* place) {
    if constexpr (HasGrid<Block>) {
      constexpr int kPieces = kGridBytes<Block> / sizeof(Word4), kInFlight = kPieces > 128 ? 4 : 1;
      const auto* source = reinterpret_cast<const Word4*>(grid_of<Block>());
      RUDDLE_ROLLED
      for (int first = thread_index(); first < kPieces / kInFlight; first += block_threads()) {
        Word4 pieces[kInFlight];
        RUDDLE_UNROLL
        for (int i = 0; i < kInFlight; ++i)
          pieces[i] = gpu::load<Word4>(source + first + i * kPieces / kInFlight);
        RUDDLE_UNROLL
        for (int i = 0; i < kInFlight; ++i)
          store(static_cast<Word4*>(place) + first + i * kPieces / kInFlight, pieces[i]);
      }
      sync_block();
      grid = static_cast<const Word*>(place);
    }
  }

  RUDDLE_INLINE float dot(const QuantizedUnit& input) const {
    float from_codes = 0, from_offsets = 0;
    RUDDLE_UNROLL
    for (int index = 0; index < kUnitGroups; ++index) {
      const int chunk = index / kChunkGroups, group = index % kChunkGroups;
      const GroupScale scale = scales.of(chunk, group, chunks[chunk]);
      int sum = 0, first_inputs = 0;
      float scaled = 0;
      RUDDLE_UNROLL
      for (int half = 0; half < 2; ++half) {
        const auto values = gpu::load<Word4>(input.codes + index * kGroupWeights + half * 16);
        RUDDLE_UNROLL
        for (int slice = 0; slice < kChunkSlices; ++slice) {
          sum = dot4(chunks[chunk].bytes(slice, group, half, grid), values[slice], sum);
          if (kHasHalfOffsets<Block> && half == 0)
            first_inputs = dot4(0x01010101, values[slice], first_inputs);
        }
        if (Block::kScaleSpan == 16 || half == 1) {
          const float product = static_cast<float>(sum) * scale.of_half[half];
          scaled = Block::kScaleSpan == 16 && half == 1 ? scaled + product : product;
          sum = 0;
        }
      }
      const ActivationScale input_scale = input.scales[index];
      if constexpr (kHasHalfOffsets<Block>)
        scaled += static_cast<float>(first_inputs) * (first_half_excess(scale) / Format::kCodePerByte);
      from_codes += scaled * input_scale.step;
      if constexpr (Block::kHasOffset) from_offsets += scale.offsets[1] * input_scale.sum;
      if (index % 2 == 1) limit_reordering();
    }
    return from_codes * Format::kCodePerByte + from_offsets;
  }
};

// Called by all of a lane group, each with its sixteen inputs.
RUDDLE_INLINE void store_quantized(QuantizedUnit& out, Word4 bytes, ActivationScale scale) {
  const int lane = thread_index() % kTileSize;
  store(out.codes + lane * 16, bytes);
  if (lane % 2 == 0) out.scales[lane / 2] = scale;
}

struct TileWalk {
  int tiles;
  int step;  // From one of the block's tiles to its next.
  int units;
  int rounds;
};

// Leaves this lane's share of a tile's results in `product`. `weights` holds the group's first unit of this
// tile, and afterwards of the next. A group that has run out of units multiplies what it last held by an
// input of zeros.
template <class Block, class Address, class Input>
RUDDLE_INLINE void multiply_tile(RowUnit<Block>& weights, const TileWalk& walk, int tile, float& product,
                                 Address address_of, Input input_of) {
  const int row = thread_index() % kTileSize, group = thread_index() / kTileSize;
  const int groups = block_threads() / kTileSize;
  float sum = 0;
  RUDDLE_ROLLED
  for (int round = 0; round < walk.rounds; ++round) {
    const int unit = round * groups + group;
    sum += weights.dot(input_of(unit));
    // Storing it every round stops the compiler from putting off the products until after the next
    // loads, which would need registers for two units.
    product = sum;
    const bool ends_tile = round + 1 == walk.rounds;
    const int next_tile = ends_tile ? tile + walk.step : tile, next_unit = ends_tile ? group : unit + groups;
    if (next_tile < walk.tiles && next_unit < walk.units) weights.load(address_of(next_tile, next_unit), row);
  }
}

// Sums `count` values, `stride` apart, with the wave's lane groups sharing the work.
RUDDLE_INLINE float sum_over_groups(const float* values, int stride, int count) {
  constexpr int kWaveGroups = kWaveSize / kTileSize;
  const float* own = values + lane_index() / kTileSize * stride;
  float sum = 0;
  RUDDLE_UNROLL
  for (int first = 0; first < kMatvecThreads / kTileSize; first += kWaveGroups) {
    const float value = own[first * stride];  // Read even past the count, so that the reads overlap.
    sum += first < count ? value : 0;
  }
  return reduce_lanes<kTileSize>(sum, Add{});
}

// One tile's outputs, finished by the block's first wave.
class TileOutputs {
 public:
  // Reads the bias or else the residual early, so that its latency hides behind the products.
  RUDDLE_INLINE TileOutputs(const Epilogue& epilogue, const Matrix& matrix, int tile) : epilogue_(epilogue) {
    const int per_tile = epilogue.gated ? kGatedRows : kTileSize;
    first_ = matrix.first_output + tile * per_tile;
    count_ = min(per_tile, matrix.outputs - tile * per_tile);
    if (thread_index() >= count_) return;
    if (epilogue.bias != nullptr) {
      addend_ = own(epilogue.bias);
    } else if (epilogue.add_to_out) {
      addend_ = own(row_of(epilogue.out, block_y()));
    }
  }

  RUDDLE_INLINE void write(float value) const {
    if (epilogue_.gated) value = silu(value) * shuffle_xor<kGatedRows>(value);
    if (thread_index() >= count_) return;
    float& out = own(row_of(epilogue_.out, block_y()));
    if (epilogue_.bias != nullptr && epilogue_.add_to_out) value += out;
    out = value + addend_;
  }

 private:
  template <class T>
  RUDDLE_INLINE T& own(T* row) const {
    return (row + first_)[static_cast<Word>(thread_index())];
  }

  const Epilogue& epilogue_;
  int first_;
  int count_;
  float addend_ = 0;
};

}  // namespace ruddle::gpu
