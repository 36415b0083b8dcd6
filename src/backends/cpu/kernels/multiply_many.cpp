// Products for many rows, which wait on arithmetic. The weights are first unpacked and transposed into
// panels, where each lane is a channel. A register tile then multiplies them by broadcast activations.
#include "backends/cpu/kernels/declarations.h"
#include "backends/cpu/kernels/panels.h"
#include "backends/cpu/kernels/unpack_tables.h"

namespace ruddle::cpu::RUDDLE_ISA {
namespace {

template <class Block>
RUDDLE_INLINE void unpack_stretch(const Block* blocks, Words* words) {
  if constexpr (Block::kQuantized) {
    unpack_all_codes(blocks, words);
    const auto [scales, offsets] = unpack_scales(blocks);
    store(words + kStretchVectors, join(scales, offsets));
  } else {
    for (int i = 0; i < kStretchOf<Block> / kLanes; ++i)
      words[i] = as<Words>(load_floats(&blocks[i * kLanes].value));
  }
}

// Fills vector `side` of a panel with the kLanes channels from `first_channel`. Past the tile's end, its
// last channel repeats.
template <class Block>
void pack_side(const WeightTile& tile, int first_channel, int first_stretch, int stretches,
               PanelStretch<Block>* panel, int side) {
  constexpr int kVectors = PanelStretch<Block>::kWords / kLanes;
  StretchReader<Block> reader(tile);
  for (int stretch = 0; stretch < stretches; ++stretch) {
    const uint8_t* column = tile.data + (first_stretch + stretch) * kStretchBytes<Block>;
    Words unpacked[kLanes][kVectors];
    for (int lane = 0; lane < kLanes; ++lane) {
      const uint8_t* address = column + min(first_channel + lane, tile.channels - 1) * tile.row_bytes;
      prefetch<kStretchBytes<Block>, Cache::kLevel2>(address, kLanes * tile.row_bytes);
      unpack_stretch(reader.at(address), unpacked[lane]);
    }
    for (int index = 0; index < kVectors; ++index) {
      Words square[kLanes];
#pragma unroll
      for (int lane = 0; lane < kLanes; ++lane) square[lane] = unpacked[lane][index];
      transpose(square);
#pragma unroll
      for (int word = 0; word < kLanes; ++word)
        panel[stretch].words[index * kLanes + word][side] = square[word];
    }
  }
}

template <class Block>
[[gnu::noinline]] void pack_tile(const WeightTile& tile, int first_column, int columns,
                                 PanelStretch<Block>* panels) {
  for (int index = 0; index < ceil_div(tile.channels, kPanelChannels) * kPanelVectors; ++index) {
    pack_side<Block>(
        tile, index * kLanes, first_column / kStretchOf<Block>, ceil_div(columns, kStretchOf<Block>),
        panels + index / kPanelVectors * kPanelStretches<PanelStretch<Block>>, index % kPanelVectors);
  }
}

template <class Block>
constexpr int kTileRows = Block::kQuantized ? kQuantizedTileRows : kFloatTileRows;
static_assert(kRowPadding % kQuantizedTileRows == 0 && kRowPadding % kFloatTileRows == 0);

template <class T, class Block>
using RegisterTile = T[kTileRows<Block>][kPanelVectors];

template <int rows, class Body>
RUDDLE_INLINE void for_each_cell(const Body& body) {
#pragma unroll
  for (int row = 0; row < rows; ++row) {
#pragma unroll
    for (int side = 0; side < kPanelVectors; ++side) body(row, side);
  }
}

// The integer products of the columns that share scale number `span` of a stretch.
template <class Block>
RUDDLE_INLINE void multiply_span(const PanelStretch<Block>& panel, const QuantizedStretch* activations,
                                 size_t stride, int span, RegisterTile<Ints, Block>& products) {
  constexpr int kBits = Block::kBits;
  constexpr int kSteps = Block::kScaleSpan / 4;
  constexpr int kRun = min(kSteps, kPartialSteps<kBits>);
  // If partial sums must be widened on the way, there are registers for only one row of them. So a row then
  // takes a whole run in one go.
  constexpr int kAtOnce = kRun == kSteps ? 1 : kRun;
#pragma unroll
  for (int first = 0; first < kSteps; first += kAtOnce) {
    const int word = span * kSteps + first;
    Words codes[kAtOnce][kPanelVectors];
    for_each_cell<kAtOnce>([&](int step, int side)
                               RUDDLE_INLINE_LAMBDA { codes[step][side] = panel.words[word + step][side]; });
#pragma unroll
    for (int row = 0; row < kTileRows<Block>; ++row) {
      Words fours[kAtOnce];
#pragma unroll
      for (int step = 0; step < kAtOnce; ++step)
        fours[step] = load<uint32_t>(activations[row * stride].codes + 4 * (word + step));
#pragma unroll
      for (int side = 0; side < kPanelVectors; ++side) {
        Ints& product = products[row][side];
        Ints partial = kRun == kSteps ? product : 0;
#pragma unroll
        for (int step = 0; step < kAtOnce; ++step)
          partial = add_products<kBits>(partial, codes[step][side], fours[step]);
        product = settled(kRun == kSteps ? partial : product + widen<kBits>(partial));
      }
    }
  }
  if constexpr (kRun == kSteps) {
    for_each_cell<kTileRows<Block>>([&](int row, int side) RUDDLE_INLINE_LAMBDA {
      products[row][side] = widen<kBits>(products[row][side]);
    });
  }
}

// Rows of activations are `stride` apart.
template <class Block>
RUDDLE_INLINE void add_span(const PanelStretch<Block>& panel, const QuantizedStretch* activations,
                            size_t stride, int span, RegisterTile<Floats, Block>& sums) {
  RegisterTile<Ints, Block> products = {};
  multiply_span<Block>(panel, activations, stride, span, products);
  const Words* scales = panel.words[kStretch / 4 + span];
  const Words* offsets = panel.words[kStretch / 4 + kStretchScales<Block> + span];
  for_each_cell<kTileRows<Block>>([&](int row, int side) RUDDLE_INLINE_LAMBDA {
    const QuantizedStretch& own = activations[row * stride];
    const float scale = own.scales[span * Block::kScaleSpan / kGroup];
    sums[row][side] += as<Floats>(offsets[side]) * sums_for<Block>(own)[span];
    sums[row][side] += to_floats(products[row][side]) * as<Floats>(scales[side]) * scale;
  });
  leave_in_memory(sums);
}

// Multiplies a panel, which holds `columns` columns from `first_column`, by the first rows of the input.
template <class Block>
[[gnu::noinline]] void multiply_panel(const PanelStretch<Block>* panel, const ProjectionInput& input,
                                      int first_column, int columns, float* products) {
  RegisterTile<Floats, Block> sums;
  for_each_cell<kTileRows<Block>>([&](int row, int side) RUDDLE_INLINE_LAMBDA {
    sums[row][side] =
        first_column == 0 ? Floats(0) : load_floats(products + row * kTileChannels + side * kLanes);
  });
  const size_t stride = input.stretches;
  if constexpr (Block::kQuantized) {
    const QuantizedStretch* activations = input.quantized + first_column / kStretch;
    for (; columns > 0; columns -= kStretch, ++panel, ++activations) {
      const int spans = min(columns, kStretch) / Block::kScaleSpan;
#pragma nounroll
      for (int span = 0; span < spans; ++span) add_span<Block>(*panel, activations, stride, span, sums);
    }
  } else {
    const float* activations = input.floats + first_column;
    for (; columns > 0; columns -= kStretchOf<Block>, ++panel) {
#pragma unroll 4
      for (int word = 0; word < kStretchOf<Block>; ++word, ++activations) {
        for_each_cell<kTileRows<Block>>([&](int row, int side) RUDDLE_INLINE_LAMBDA {
          sums[row][side] += as<Floats>(panel->words[word][side]) * activations[row * stride * kStretch];
        });
      }
    }
  }
  for_each_cell<kTileRows<Block>>([&](int row, int side) RUDDLE_INLINE_LAMBDA {
    store(products + row * kTileChannels + side * kLanes, sums[row][side]);
  });
}

// All that a panel's product needs to know of a format, so that formats share its code.
template <class Block, bool quantized = Block::kQuantized>
struct Unpacked
    : std::type_identity<QuantizedShape<kStretch, max(Block::kBits, 4), Block::kScaleSpan, true>> {};
template <class Block>
struct Unpacked<Block, false> : std::type_identity<BlockF32> {};

template <class Block>
void multiply_tile(const WeightTile& tile, const ProjectionInput& input, PanelStretch<Block>* panels,
                   float* products) {
  constexpr int kStretches = kPanelStretches<PanelStretch<Block>>;
  constexpr int kPanelColumns = kStretches * kStretchOf<Block>;
  const int panel_count = ceil_div(tile.channels, kPanelChannels);
  for (int first_column = 0; first_column < tile.columns; first_column += kPanelColumns) {
    const int columns = min(kPanelColumns, tile.columns - first_column);
    pack_tile<Block>(tile, first_column, columns, panels);
    for (int row = 0; row < input.rows; row += kTileRows<Block>) {
      for (int panel = 0; panel < panel_count; ++panel) {
        multiply_panel<typename Unpacked<Block>::type>(
            panels + panel * kStretches, rows_of(input, row, kTileRows<Block>), first_column, columns,
            products + row * kTileChannels + panel * kPanelChannels);
      }
    }
  }
}

}  // namespace

void pack_panels(const WeightTile& tile, int first_column, int columns, void* panels) {
  visit_format(tile.type, [&]<class Block>() {
    pack_tile<Block>(tile, first_column, columns, static_cast<PanelStretch<Block>*>(panels));
  });
}

void multiply_many(const WeightTile& tile, const ProjectionInput& input, void* panels, float* products) {
  visit_format(tile.type, [&]<class Block>() {
    multiply_tile<Block>(tile, input, static_cast<PanelStretch<Block>*>(panels), products);
  });
}

}  // namespace ruddle::cpu::RUDDLE_ISA
