// Quantized matrices times one token's vector: all of decode's weight traffic.
//
// Sixteen lanes take a unit, one row each, so a lane needs no neighbour until its tile is done and unpacks
// each header once. A block's lane groups share out a tile's units, and the block walks through tiles.
#include "backends/gpu/kernels/activations.h"
#include "backends/gpu/kernels/packed_formats.h"

namespace ruddle::gpu {
namespace {

template <class Block>
struct RowUnit {
  using Format = Packed<Block>;
  typename Format::Scales scales;
  Slices<Block::kBits, kChunkSlices> chunks[2];

  RUDDLE_INLINE void load(const char* unit, int row) {
    scales.template load<Reuse::kNone>(unit, row);
    RUDDLE_UNROLL
    for (int chunk = 0; chunk < 2; ++chunk) {
      chunks[chunk].template load<Reuse::kNone>(unit + Format::chunk_offset(chunk, row), 0);
    }
  }

  RUDDLE_INLINE float dot(const QuantizedUnit& input) const {
    float from_codes = 0, from_offsets = 0;
    RUDDLE_UNROLL
    for (int index = 0; index < kUnitGroups; ++index) {
      const int chunk = index / kChunkGroups, group = index % kChunkGroups;
      const GroupScale scale = scales.of(chunk, group);
      int sum = 0;
      float scaled = 0;
      RUDDLE_UNROLL
      for (int half = 0; half < 2; ++half) {
        const auto values = gpu::load<Word4>(input.codes + index * kGroupWeights + half * 16);
        RUDDLE_UNROLL
        for (int slice = 0; slice < kChunkSlices; ++slice) {
          sum = dot4(chunks[chunk].bytes(slice, group, half), values[slice], sum);
        }
        if (Block::kScaleSpan == 16 || half == 1) {
          const float product = static_cast<float>(sum) * scale.of_half[half];
          scaled = Block::kScaleSpan == 16 && half == 1 ? scaled + product : product;
          sum = 0;
        }
      }
      const ActivationScale input_scale = input.scales[index];
      from_codes += scaled * input_scale.step;
      if constexpr (Block::kHasOffset) from_offsets += scale.offset * input_scale.sum;
      if (index % 2 == 1) limit_reordering();
    }
    return from_codes * Format::kCodePerByte + from_offsets;
  }
};

// Returns this lane's share of the input's sum of squares.
RUDDLE_INLINE float quantize_input(const MatvecArguments& args, int unit, QuantizedUnit& out) {
  const int lane = thread_index() % kTileSize;
  const HalfGroup values(row_of(args.in, block_y()), args.in.width, args.norm,
                         unit * kUnitWeights + lane * 16);
  Word4 bytes;
  const ActivationScale scale = values.quantize(bytes);
  store(out.codes + lane * 16, bytes);
  if (lane % 2 == 0) out.scales[lane / 2] = scale;
  sync_wave();
  return values.squares;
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

template <class Block>
RUDDLE_INLINE void multiply(const MatvecArguments& args, const Matrix& matrix, int first_tile, int blocks) {
  auto& sums = *shared_memory<MatvecSums>();
  auto* input = reinterpret_cast<QuantizedUnit*>(&sums + 1);  // Each unit is used by one lane group only.
  const int row = thread_index() % kTileSize, group = thread_index() / kTileSize;
  const int groups = block_threads() / kTileSize;

  // The input is quantized while the first weights are on their way, if there are registers for both.
  constexpr bool kOverlaps = Block::kBits < 8;
  float squares = 0, factor = 0;
  if constexpr (!kOverlaps) {
    for (int round = 0; round < args.rounds; ++round) {
      squares += quantize_input(args, round * groups + group, input[round * groups + group]);
    }
  }

  // A group that has run out of units multiplies what it last held by an input of zeros.
  RowUnit<Block> weights;
  weights.load(unit_address<Block>(matrix, first_tile, min(group, matrix.units - 1)), row);
  for (int tile = first_tile, parity = 0; tile < matrix.tiles; tile += blocks, parity ^= 1) {
    const TileOutputs outputs(args.epilogue, matrix, tile);
    float sum = 0;
    RUDDLE_ROLLED
    for (int round = 0; round < args.rounds; ++round) {
      const int unit = round * groups + group;
      if (kOverlaps && tile == first_tile) squares += quantize_input(args, unit, input[unit]);
      sum += weights.dot(input[unit]);
      // Storing it every round stops the compiler from putting off the products until after the next
      // loads, which would need registers for two units.
      sums.products[parity][thread_index()] = sum;
      const bool ends_tile = round + 1 == args.rounds;
      const int next_tile = ends_tile ? tile + blocks : tile, next_unit = ends_tile ? group : unit + groups;
      if (next_tile < matrix.tiles && next_unit < matrix.units) {
        weights.load(unit_address<Block>(matrix, next_tile, next_unit), row);
      }
    }

    if (tile == first_tile) {
      squares = reduce_lanes<1, kTileSize>(squares, Add{});
      if (row == 0) sums.squares[group] = squares;
    }
    sync_block();
    if (wave_index() != 0) continue;
    if (tile == first_tile)
      factor = norm_factor(args.norm, sum_over_groups(sums.squares, 1, groups), args.in.width);
    outputs.write(factor * sum_over_groups(sums.products[parity] + row, kTileSize, groups));
  }
}

}  // namespace

// Grid: the matrices' blocks, by tokens. One kernel holds every format, so that mixed ones share a launch.
RUDDLE_KERNEL(kMatvecThreads, kFamily.matvec_blocks) matvec(RUDDLE_INDEXED const MatvecArguments args) {
  int segment = 0;
  RUDDLE_UNROLL
  for (int i = 1; i < kMatvecSegments; ++i) segment += block_x() >= args.first_blocks[i] ? 1 : 0;
  const Matrix matrix = args.matrices[segment];
  const int first_block = args.first_blocks[segment], end_block = args.first_blocks[segment + 1];
  visit_format(matrix.type, [&]<class Block>() RUDDLE_INLINE_LAMBDA {
    if constexpr (Block::kQuantized)
      multiply<Block>(args, matrix, block_x() - first_block, end_block - first_block);
  });
}

}  // namespace ruddle::gpu
