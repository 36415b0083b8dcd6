// multiply_many with AMX. It takes the VNNI kernel's panels, whose words are already in the order that tile
// registers want, and leaves only the integer products to those. Scales are applied as there, in f32.
//
// Tiles of bf16 would need no scales, but round both operands to 8 significant bits, and cost more to unpack
// than an expert's few dozen rows repay.
#include "backends/cpu/kernels/panels.h"

// This file sees the VNNI kernels' headers as they do, so it has a second name for its own namespace.
namespace ruddle::cpu::RUDDLE_AMX {
namespace {

using namespace avx512_vnni;

// Tiles could have 16 rows, but the sums of 12 fit the vector registers, and inputs are padded to that.
constexpr int kRows = kRowPadding;
// Narrower weights are done before the pipeline below has filled.
constexpr int kLeastColumns = 128;
// A load can't take its data from a tile store in flight, so products are read this many spans after it.
constexpr int kStoreLag = 2;
constexpr int kStoredSpans = 4;
static_assert(kStoreLag < kStoredSpans);
constexpr int kPrefetchedSpans = 2;

// Tile registers aren't renamed, so even and odd spans take turns where there are enough.
constexpr int kProductTiles = 0;     // Four: [parity][side], each [kRows][kLanes] of int32.
constexpr int kActivationTiles = 4;  // Two: [parity], each [kRows][scale_span] of int8.
constexpr int kWeightTiles = 6;      // Two: [side], each [scale_span / 4][kLanes][4] of uint8.
constexpr int kTiles = 8;

// As LDTILECFG reads it.
struct alignas(64) TileShapes {
  uint8_t palette = 1;
  uint8_t start_row = 0;
  uint8_t reserved[14] = {};
  uint16_t row_bytes[16] = {};
  uint8_t rows[16] = {};
};
static_assert(sizeof(TileShapes) == 64);

template <int scale_span>
constexpr TileShapes kShapes = [] {
  TileShapes shapes;
  for (int tile = 0; tile < kTiles; ++tile) {
    shapes.rows[tile] = tile < kWeightTiles ? kRows : scale_span / 4;
    shapes.row_bytes[tile] = tile >= kActivationTiles && tile < kWeightTiles ? scale_span : sizeof(Words);
  }
  return shapes;
}();

template <class T>
using Cells = T[kRows][kPanelVectors];

// One panel by kRows rows, a span of columns that share their scales at a time.
template <int scale_span>
struct PanelProduct {
  static constexpr unsigned kSpans = kStretch / scale_span;  // In a stretch.
  static constexpr unsigned kSpanWords = scale_span / 4;
  static_assert(kPanelVectors == 2);

  const QuantizedPanelStretch<scale_span>* panel;
  const QuantizedStretch* activations;
  size_t stride;  // From one row of activations to the next.

  RUDDLE_INLINE const Words* codes(unsigned span) const {
    return panel[span / kSpans].words[span % kSpans * kSpanWords];
  }

  template <int parity>
  RUDDLE_INLINE void multiply(unsigned span) const {
    constexpr int kLeft = kProductTiles + 2 * parity, kActivations = kActivationTiles + parity;
    constexpr size_t kWordStride = kPanelVectors * sizeof(Words);
    _tile_loadd(kActivations, activations[span / kSpans].codes + span % kSpans * scale_span,
                stride * sizeof(QuantizedStretch));
    _tile_loadd(kWeightTiles, codes(span), kWordStride);
    _tile_zero(kLeft);
    _tile_dpbsud(kLeft, kActivations, kWeightTiles);
    _tile_loadd(kWeightTiles + 1, codes(span) + 1, kWordStride);
    _tile_zero(kLeft + 1);
    _tile_dpbsud(kLeft + 1, kActivations, kWeightTiles + 1);
    // Panels lie in the L2 cache, and a tile's load can't start until its last product has read it.
    const unsigned ahead = span + kPrefetchedSpans;
    prefetch<kSpanWords * kWordStride>(
        panel, ahead / kSpans * sizeof(*panel) + ahead % kSpans * kSpanWords * kWordStride);
  }

  template <int parity>
  RUDDLE_INLINE static void store_products(Cells<Ints>& products) {
    _tile_stored(kProductTiles + 2 * parity, &products[0][0], sizeof products[0]);
    _tile_stored(kProductTiles + 2 * parity + 1, &products[0][1], sizeof products[0]);
  }

  RUDDLE_INLINE void add_scaled(unsigned span, const Cells<Ints>& products, Cells<Floats>& sums) const {
    const unsigned index = span % kSpans;
    const auto* words = panel[span / kSpans].words + kStretch / 4 + index;
    const Words scales[] = {words[0][0], words[0][1]};
    const Words offsets[] = {words[kSpans][0], words[kSpans][1]};
    const QuantizedStretch* own = activations + span / kSpans;
#pragma unroll
    for (int row = 0; row < kRows; ++row, own += stride) {
      const float scale = own->scales[index * scale_span / kGroup];
      const float sum = scale_span == kGroup ? own->sums[index] : own->half_sums[index];
#pragma unroll
      for (int side = 0; side < kPanelVectors; ++side) {
        sums[row][side] += as<Floats>(offsets[side]) * sum;
        sums[row][side] += to_floats(products[row][side]) * as<Floats>(scales[side]) * scale;
      }
      // Ends the row. The compiler would load the scales of all rows first, and spill sums to make room.
      __asm__ volatile("" : "+v"(sums[row][0]), "+v"(sums[row][1]), "+r"(own));
    }
  }
};

// Each step multiplies one span, stores the one before, and scales an earlier one still, so none waits.
template <int scale_span>
[[gnu::noinline]] void multiply_panel(const PanelProduct<scale_span> product, int spans, bool add,
                                      float* out) {
  Cells<Floats> sums;
  const auto for_each_cell = [&](const auto& body) RUDDLE_INLINE_LAMBDA {
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
#pragma unroll
      for (int side = 0; side < kPanelVectors; ++side)
        body(sums[row][side], out + row * kTileChannels + side * kLanes);
    }
  };
  for_each_cell([&](Floats& sum, float* place) RUDDLE_INLINE_LAMBDA { sum = add ? load_floats(place) : 0; });

  Cells<Ints> stored[kStoredSpans];
#pragma nounroll
  for (int step = 0; step <= spans + kStoreLag; ++step) {
    with_constant<2>(step % 2 + 1, [&](auto count) RUDDLE_INLINE_LAMBDA {
      constexpr int kParity = count - 1;
      if (step < spans) product.template multiply<kParity>(step);
      if (step >= 1 && step <= spans)
        product.template store_products<1 - kParity>(stored[(step - 1) % kStoredSpans]);
    });
    const int ready = step - 1 - kStoreLag;
    if (ready >= 0) product.add_scaled(ready, stored[ready % kStoredSpans], sums);
  }
  for_each_cell([&](const Floats& sum, float* place) RUDDLE_INLINE_LAMBDA { store(place, sum); });
}

template <int scale_span>
void multiply_tile(const WeightTile& tile, const ProjectionInput& input, void* panels, float* products) {
  using Stretch = QuantizedPanelStretch<scale_span>;
  constexpr int kPanelColumns = kPanelStretches<Stretch> * kStretch;
  // Shapes belong to the thread and differ by format, so each call sets its own.
  _tile_loadconfig(&kShapes<scale_span>);
  for (int first_column = 0; first_column < tile.columns; first_column += kPanelColumns) {
    const int columns = min(kPanelColumns, tile.columns - first_column);
    pack_panels(tile, first_column, columns, panels);
    for (int row = 0; row < input.rows; row += kRows) {
      const QuantizedStretch* activations = rows_of(input, row, kRows).quantized + first_column / kStretch;
      for (int panel = 0; panel * kPanelChannels < tile.channels; ++panel) {
        multiply_panel<scale_span>({static_cast<const Stretch*>(panels) + panel * kPanelStretches<Stretch>,
                                    activations, static_cast<size_t>(input.stretches)},
                                   columns / scale_span, first_column > 0,
                                   products + row * kTileChannels + panel * kPanelChannels);
      }
    }
  }
  _tile_release();  // Or the system would save 8 KiB of tiles whenever it puts this thread aside.
}

}  // namespace

bool try_multiply_many(const WeightTile& tile, const ProjectionInput& input, void* panels, float* products) {
  bool taken = false;
  visit_format(tile.type, [&]<class Block>() {
    if constexpr (Block::kQuantized) {
      taken = tile.columns >= kLeastColumns;
      if (taken) multiply_tile<Block::kScaleSpan>(tile, input, panels, products);
    }
  });
  return taken;
}

}  // namespace ruddle::cpu::RUDDLE_AMX
