// Shares out the expanding of a round of coded tiles.
#pragma once

#include "backends/gpu/kernels/attention/item.h"

namespace ruddle::gpu {

// `waves` waves share `tiles` tiles. In each turn a lane takes one item, and a wave items of one side.
template <int waves, int tiles>
class Expander {
 public:
  RUDDLE_INLINE explicit Expander(const PagePool& pool)
      : pool_(pool), wave_(waves > 1 ? uniform(wave_index()) : 0) {}

  // To values, from a copy in shared memory. This suits many waves, which share the scaling.
  RUDDLE_INLINE void expand(const char* round, char* buffer) const {
    for_each_side([&]<int bits>(int side) RUDDLE_INLINE_LAMBDA {
      for_each_turn(
          side, [&](int, const Item& item) RUDDLE_INLINE_LAMBDA { item.expand_values<bits>(round, buffer); });
    });
  }

  // To levels and their scales, from global memory: fetch the first tile, then expand each and fetch the
  // next.
  RUDDLE_INLINE void fetch(const char* round) {
    fetch_scales(round);
    for_each_side([&]<int bits>(int side) RUDDLE_INLINE_LAMBDA {
      for_each_turn(side, [&](int turn, const Item& item)
                              RUDDLE_INLINE_LAMBDA { fetch_item<bits>(turn, item, round); });
    });
  }

  RUDDLE_INLINE void expand_and_fetch(const char* round, char* buffer, const char* next) {
    store(buffer + scale_offset(scale_side(), first_scaled_key()), scales_);
    fetch_scales(next);
    for_each_side([&]<int bits>(int side) RUDDLE_INLINE_LAMBDA {
      for_each_turn(side, [&](int turn, const Item& item) RUDDLE_INLINE_LAMBDA {
        const auto word = [&](int index) RUDDLE_INLINE_LAMBDA {
          return index < kFetchedWords ? fetched_[turn][index] : item.word(round, index);
        };
        item.expand_levels<bits>(word, buffer);
        fetch_item<bits>(turn, item, next);
        limit_reordering();
      });
    });
  }

 private:
  static constexpr int kTileItems = tile_items(kHeadSize);
  static constexpr int kSideItems = tiles * kTileItems;
  // Where there are several waves, each keeps to one side.
  static constexpr int kSideWaves = waves > 1 ? waves / 2 : 1;
  static constexpr int kSideTurns = ceil_div(kSideItems, kSideWaves* kWaveSize);
  static constexpr int kTurns = waves > 1 ? kSideTurns : 2 * kSideTurns;
  // An item's other words are read when it is expanded: where f16 is rare, or registers are short.
  static constexpr int kFetchedWords = kTurns > 4                                          ? 4
                                       : kTurns > 2 || has_plain_tiles(kFamily, kHeadSize) ? 8
                                                                                           : kHalfBits;

  // Calls action<bits>(side) for this wave's sides.
  template <class Action>
  RUDDLE_INLINE void for_each_side(Action action) const {
    RUDDLE_UNROLL
    for (int own = 0; own < kTurns / kSideTurns; ++own) {
      const int side = waves > 1 ? wave_ % 2 : own, bits = pool_.sides[side].bits;
      // Tests of equality would become a jump table, which is slower.
      if (bits > 4) {
        bits > 8 ? action.template operator()<kHalfBits>(side) : action.template operator()<8>(side);
      } else if (bits > 3) {
        action.template operator()<4>(side);
      } else {
        bits > 2 ? action.template operator()<3>(side) : action.template operator()<2>(side);
      }
    }
  }

  template <class Action>
  RUDDLE_INLINE void for_each_turn(int side, Action action) const {
    // With many turns, there are no registers to keep each one's addresses in.
    const Word lane = kTurns > 4 ? keep_in_loop(lane_index()) : lane_index();
    RUDDLE_UNROLL
    for (int turn = 0; turn < kSideTurns; ++turn) {
      const Word index = (turn * kSideWaves + wave_ / 2 % kSideWaves) * kWaveSize + lane;
      if ((turn + 1) * kSideWaves * kWaveSize > kSideItems && index >= kSideItems) continue;
      action(waves > 1 ? turn : side * kSideTurns + turn,
             tiles == 1 ? Item(pool_, side, 0, index)
                        : Item(pool_, side, index / kTileItems, index % kTileItems));
    }
  }

  template <int bits>
  RUDDLE_INLINE void fetch_item(int turn, const Item& item, const char* round) {
    // Downwards, so that all widths end alike. Merging unlike ends would put the words in scratch memory.
    RUDDLE_UNROLL
    for (int word = min(bits, kFetchedWords) - 1; word >= 0; --word)
      fetched_[turn][word] = item.word(round, word);
  }

  // A lane carries two scales, and so the first 16 carry all.
  RUDDLE_INLINE static int scale_side() { return static_cast<Word>(lane_index()) / 8 % 2; }
  RUDDLE_INLINE static int first_scaled_key() { return static_cast<Word>(lane_index()) % 8 * 2; }

  RUDDLE_INLINE void fetch_scales(const char* round) {
    const auto own = [&](auto of_side) RUDDLE_INLINE_LAMBDA {
      return scale_side() == kKeySide ? of_side(pool_.sides[kKeySide]) : of_side(pool_.sides[kValueSide]);
    };
    const int bits = own([](const CachedSide& side) { return side.bits; });
    const int offset = own([](const CachedSide& side) { return side.offset; });
    if (bits < kHalfBits)
      scales_ = load<Word>(round + static_cast<Word>(offset + bits * kWordStride + first_scaled_key() * 2));
  }

  const PagePool& pool_;
  Word wave_;
  Word fetched_[kTurns][kFetchedWords] = {};
  Word scales_ = pack_halves(1, 1);  // Which f16 keeps.
};

}  // namespace ruddle::gpu
