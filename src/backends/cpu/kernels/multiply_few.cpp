// Products for a few rows, which wait on memory. Vectors run along a weight's row, so the tile is read once,
// in order of address.
#include "backends/cpu/kernels/declarations.h"
#include "backends/cpu/kernels/unpack_tables.h"

namespace ruddle::cpu::RUDDLE_ISA {
namespace {

constexpr int kMostRows = 4;

// The hardware's own prefetcher stops at each 4 KiB page. Asking the L2 cache from far ahead keeps more
// lines on their way than the L1 cache has room to wait for.
constexpr size_t kFarAhead = 8192;
constexpr size_t kNearAhead = 1024;

// A row's sum, in parts so that the additions don't wait for each other.
struct RowSum {
  Floats parts[2] = {0, 0};
  Vector<float, kStretchGroups> offsets = 0;
};

template <class Block>
RUDDLE_INLINE float total_of(const RowSum& sum) {
  return sum_of(sum.parts[0] + sum.parts[1] / kHighNibbleFactor<Block>) + sum_of(sum.offsets);
}

// Adds the share of the weights' offsets, and returns the scales that the integer products need.
template <class Block, int count>
RUDDLE_INLINE Vector<float, count> apply_scales(const StretchScales<count>& weights,
                                                const QuantizedStretch& activations, RowSum& sum) {
  const auto offsets = load<Vector<float, count>>(sums_for<Block>(activations));
  if constexpr (count == kStretchGroups) {
    sum.offsets += weights.offsets * offsets;
  } else {
    sum.offsets += weights.offsets.lo * offsets.lo + weights.offsets.hi * offsets.hi;
  }
  const auto scales = load<Vector<float, kStretchGroups>>(activations.scales);
  return weights.scales * pick<count>(scales, scales, [](int i) { return i * kStretchGroups / count; });
}

template <class Block, int rows>
  requires(Block::kQuantized && !HasGroupPairs<Block>)
RUDDLE_INLINE void add_stretch(const Block* blocks, const ProjectionInput& input, int stretch,
                               RowSum (&sums)[rows]) {
  const auto weights = unpack_scales(blocks);
  Words codes[kStretchVectors];
  unpack_all_codes(blocks, codes);

#pragma unroll
  for (int row = 0; row < rows; ++row) {
    const QuantizedStretch& activations = input.quantized[row * input.stretches + stretch];
    const auto scales = apply_scales<Block>(weights, activations, sums[row]);
    unroll<kStretchVectors>([&](auto index) RUDDLE_INLINE_LAMBDA {
      constexpr int kFirstLane = index * kLanes;
      const Ints products =
          add_products<Block::kBits>(0, codes[index], load<Words>(activations.codes + 4 * kFirstLane));
      const Floats lane_scales =
          pick<kLanes>(scales, scales, [](int lane) { return 4 * (kFirstLane + lane) / Block::kScaleSpan; });
      sums[row].parts[index % 2] += to_floats(widen<Block::kBits>(products)) * lane_scales;
    });
  }
}

// Both halves of a group go to the same lanes, so they share one conversion and one scaling.
template <class Block, int rows>
  requires HasGroupPairs<Block>
RUDDLE_INLINE void add_stretch(const Block* block, const ProjectionInput& input, int stretch,
                               RowSum (&sums)[rows]) {
  const auto weights = unpack_scales(block);
  Vector<float, kStretchGroups> scales[rows];
  const auto activations = [&](int row) -> const QuantizedStretch& {
    return input.quantized[row * input.stretches + stretch];
  };
#pragma unroll
  for (int row = 0; row < rows; ++row)
    scales[row] = apply_scales<Block>(weights, activations(row), sums[row]);

  unroll<kStretchGroups / kVectorPairs>([&](auto index) RUDDLE_INLINE_LAMBDA {
    constexpr int kNibble = index % 2;
    constexpr int kFirstPair = index / 2 * kVectorPairs;
    const Words first_half = unpack_half_groups<kNibble, 0>(block, kFirstPair);
    const Words second_half = unpack_half_groups<kNibble, 1>(block, kFirstPair);
#pragma unroll
    for (int row = 0; row < rows; ++row) {
      const auto& halves = activations(row).nibble_order[kNibble];
      Ints products = add_products<Block::kBits>(0, first_half, load<Words>(halves[0] + kFirstPair));
      products = add_products<Block::kBits>(products, second_half, load<Words>(halves[1] + kFirstPair));
      const Floats lane_scales = pick<kLanes>(scales[row], scales[row],
                                              [](int lane) { return 2 * (kFirstPair + lane / 4) + kNibble; });
      sums[row].parts[kNibble] += to_floats(widen<Block::kBits>(products)) * lane_scales;
    }
  });
}

template <class Block, int rows>
  requires(!Block::kQuantized)
RUDDLE_INLINE void add_stretch(const Block* blocks, const ProjectionInput& input, int stretch,
                               RowSum (&sums)[rows]) {
#pragma unroll
  for (int index = 0; index < kStretchOf<Block> / kLanes; ++index) {
    const Floats weights = load_floats(&blocks[index * kLanes].value);
    const float* activations = input.floats + stretch * kStretchOf<Block> + index * kLanes;
#pragma unroll
    for (int row = 0; row < rows; ++row) {
      sums[row].parts[index % 2] += weights * load_floats(activations + row * input.stretches * kStretch);
    }
  }
}

template <class Block, int rows>
[[gnu::noinline]] void multiply_rows(const WeightTile& tile, const ProjectionInput input, float* products) {
  // Long rows of activations outgrow the L1 cache, so with AVX-512's registers two channels share a load.
  constexpr int kTogether = rows <= 2 && kLanes == 16 && !HasGrid<Block> ? 2 : 1;
  constexpr int kBytes = kStretchBytes<Block>;
  const int stretches = ceil_div(tile.columns, kStretchOf<Block>);
  const size_t far_ahead = kFarAhead + (kTogether - 1) * tile.row_bytes;
  StretchReader<Block> reader(tile);
  for (int first = 0; first < tile.channels; first += kTogether) {
    const auto channel = [&](int i) { return min(first + i, tile.channels - 1); };
    const uint8_t* starts[kTogether];
    for (int i = 0; i < kTogether; ++i) starts[i] = tile.data + channel(i) * tile.row_bytes;
    RowSum sums[kTogether][rows];
    for (int stretch = 0; stretch < stretches; ++stretch) {
      const size_t offset = static_cast<size_t>(stretch) * kBytes;
      prefetch<kTogether * kBytes, Cache::kLevel2>(starts[0], kTogether * offset + far_ahead);
#pragma unroll
      for (int i = 0; i < kTogether; ++i) {
        prefetch<kBytes>(starts[i], offset + kNearAhead);
        add_stretch(reader.at(starts[i] + offset), input, stretch, sums[i]);
      }
    }
#pragma unroll
    for (int i = 0; i < kTogether; ++i) {
#pragma unroll
      for (int row = 0; row < rows; ++row)
        products[row * kTileChannels + channel(i)] = total_of<Block>(sums[i][row]);
    }
  }
}

}  // namespace

void multiply_few(const WeightTile& tile, const ProjectionInput& input, float* products) {
  for (int first = 0; first < input.rows; first += kMostRows) {
    const ProjectionInput part = rows_of(input, first, min(kMostRows, input.rows - first));
    visit_format(tile.type, [&]<class Block>() {
      with_constant<kMostRows>(part.rows, [&](auto rows) {
        multiply_rows<Block, rows>(tile, part, products + first * kTileChannels);
      });
    });
  }
}

// As fast as multiply_few could possibly read.
uint64_t sum_words(const uint64_t* words, size_t count) {
  constexpr int kLineWords = kCacheLine / sizeof(uint64_t);
  using Line = Vector<uint64_t, kLineWords>;
  Line sum = 0;
  for (const uint64_t* line = words; line < words + count; line += kLineWords) {
    prefetch<kCacheLine, Cache::kLevel2>(line, kFarAhead);
    prefetch<kCacheLine>(line, kNearAhead);
    sum += load<Line>(line);
  }
  return sum_of(sum);
}

}  // namespace ruddle::cpu::RUDDLE_ISA
