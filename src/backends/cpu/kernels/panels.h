// Weights unpacked and transposed for many rows: a panel has a channel in each lane of its vectors.
#pragma once

#include "backends/cpu/kernels/unpack.h"

namespace ruddle::cpu::RUDDLE_ISA {

inline constexpr int kPanelVectors = 2;
inline constexpr int kPanelChannels = kPanelVectors * kLanes;

template <int count>
struct PanelWords {
  static constexpr int kWords = count;
  Words words[count][kPanelVectors];
};

// A stretch's codes, four to a word, then its scales, then its offsets.
template <int scale_span>
using QuantizedPanelStretch = PanelWords<kStretch / 4 + 2 * kStretch / scale_span>;

// One channel's stretch as 32-bit words.
template <class Block>
constexpr int stretch_words() {
  if constexpr (Block::kQuantized) {
    return QuantizedPanelStretch<Block::kScaleSpan>::kWords;
  } else {
    return kStretchOf<Block>;
  }
}

template <class Block>
using PanelStretch = PanelWords<stretch_words<Block>()>;

// A tile's panels share kPanelBytes, and so each has room for this many.
template <class Stretch>
inline constexpr int kPanelStretches = kPanelBytes / (kTileChannels / kPanelChannels) / sizeof(Stretch);

// Fills the tile's panels with `columns` columns from `first_column`, which starts a stretch.
void pack_panels(const WeightTile& tile, int first_column, int columns, void* panels);

}  // namespace ruddle::cpu::RUDDLE_ISA
