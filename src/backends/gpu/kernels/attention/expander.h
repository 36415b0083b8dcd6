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

  // From a copy in shared memory.
  RUDDLE_INLINE void expand(const char* round, char* buffer) const {
    for_each_turn([&](int, const Item& item) RUDDLE_INLINE_LAMBDA {
      const auto word = [&](int index) RUDDLE_INLINE_LAMBDA { return item.word(round, index); };
      if (item.format().bits == kHalfBits) {
        item.expand_halves(word, buffer);
      } else {
        item.expand_codes(word, item.scales(round), buffer);
      }
    });
  }

  // From global memory, through registers: fetch the first round, then expand each and fetch the next.
  RUDDLE_INLINE void fetch(const char* round) {
    for_each_turn([&](int turn, const Item& item)
                      RUDDLE_INLINE_LAMBDA { fetch(fetched_[turn], item, round); });
  }

  RUDDLE_INLINE void expand_and_fetch(const char* round, char* buffer, const char* next) {
    for_each_turn([&](int turn, const Item& item) RUDDLE_INLINE_LAMBDA {
      const auto word = [&](int index) RUDDLE_INLINE_LAMBDA {
        return index < kFetchedWords ? fetched_[turn].words[index] : item.word(round, index);
      };
      if (item.format().bits == kHalfBits) {
        item.expand_halves(word, buffer);
      } else {
        item.expand_codes(word, fetched_[turn].scales, buffer);
      }
      fetch(fetched_[turn], item, next);
      limit_reordering();
    });
  }

 private:
  static constexpr int kTileItems = tile_items(kHeadSize);
  static constexpr int kSideItems = tiles * kTileItems;
  static constexpr int kSideShares = ceil_div(kSideItems, kWaveSize);
  static constexpr int kTurns = ceil_div(2 * kSideShares, waves);
  // An item's other words are read when it is expanded: where f16 is rare, or registers are short.
  static constexpr int kFetchedWords = kTurns > 4                                          ? 4
                                       : kTurns > 2 || has_plain_tiles(kFamily, kHeadSize) ? 8
                                                                                           : kHalfBits;

  struct Fetched {
    Word words[kFetchedWords];
    Word2 scales;
  };

  template <class Action>
  RUDDLE_INLINE void for_each_turn(Action action) const {
    // With many turns, there are no registers to keep each one's addresses in.
    const Word lane = kTurns > 4 ? keep_in_loop(lane_index()) : lane_index();
    RUDDLE_UNROLL
    for (int turn = 0; turn < kTurns; ++turn) {
      // Where there are several waves each keeps to one side, and needs only that side's table.
      const int side = waves > 1 ? wave_ % 2 : turn / kSideShares;
      const Word share = waves > 1 ? (turn * waves + wave_ % waves) / 2 : turn % kSideShares;
      const Word index = share * kWaveSize + lane;
      const bool always = kSideItems % kWaveSize == 0 && (turn + 1) * waves <= 2 * kSideShares;
      if (!always && index >= kSideItems) continue;
      action(turn, tiles == 1 ? Item(pool_, side, 0, index)
                              : Item(pool_, side, index / kTileItems, index % kTileItems));
    }
  }

  RUDDLE_INLINE static void fetch(Fetched& fetched, const Item& item, const char* round) {
    const auto fetch_words = [&](int first, int end) RUDDLE_INLINE_LAMBDA {
      RUDDLE_UNROLL
      for (int word = first; word < min(end, kFetchedWords); ++word)
        fetched.words[word] = item.word(round, word);
    };
    const int bits = item.format().bits;
    fetch_words(0, 2);
    if (bits > 2) fetch_words(2, 3);
    if (bits > 3) fetch_words(3, 4);
    if (bits > 4) fetch_words(4, 8);
    if (bits == kHalfBits) {
      fetch_words(8, kHalfBits);
    } else {
      fetched.scales = item.scales(round);
    }
  }

  const PagePool& pool_;
  Word wave_;
  Fetched fetched_[kTurns] = {};
};

}  // namespace ruddle::gpu
