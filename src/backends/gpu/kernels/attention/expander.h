// Expands coded tiles into plain ones in shared memory, with the next round's codes on their way.
#pragma once

#include "backends/gpu/kernels/attention/task.h"
#include "backends/gpu/kernels/cache_codes.h"
#include "backends/gpu/kernels/primitives/tile.h"

namespace ruddle::gpu {

// `waves` waves share `tiles` tiles. In each turn a lane takes one item, and a wave items of one side.
template <int waves, int tiles>
class Expander {
 public:
  RUDDLE_INLINE explicit Expander(const PagePool& pool)
      : pool_(pool), wave_(waves > 1 ? uniform(wave_index()) : 0) {}

  RUDDLE_INLINE void fetch(const char* round) {
    for (Fetched& fetched : fetched_) fetched = {};
    for_each_turn([&](Fetched& fetched, const Item& item)
                      RUDDLE_INLINE_LAMBDA { fetch(fetched, item, round); });
  }

  // `round` must be the one fetched last. With `refetches`, each item's registers go straight to `next`.
  template <bool refetches>
  RUDDLE_INLINE void expand(const char* round, char* buffer, const char* next) {
    for_each_turn([&](Fetched& fetched, const Item& item) RUDDLE_INLINE_LAMBDA {
      Word2 channels[kItemChannels];
      decode(fetched, item, round, channels);
      if constexpr (refetches) fetch(fetched, item, next);
      store_operands(channels, item, buffer);
      limit_reordering();
    });
  }

 private:
  static constexpr int kTileItems = tile_items(kHeadSize);
  static constexpr int kSideItems = tiles * kTileItems;
  static constexpr int kSideShares = ceil_div(kSideItems, kWaveSize);
  static constexpr int kTurns = ceil_div(2 * kSideShares, waves);
  static constexpr int kPlane = word_plane_bytes(kHeadSize);
  // An item's other words are read when it is expanded: where f16 is rare, or registers are short.
  static constexpr int kFetchedWords = kTurns > 4                                          ? 4
                                       : kTurns > 2 || has_plain_tiles(kFamily, kHeadSize) ? 8
                                                                                           : kHalfBits;

  struct Fetched {
    Word words[kFetchedWords];
    Word2 scales;
  };

  struct Item {
    int side;
    Word tile;
    Word index;  // As item_index gives it.

    RUDDLE_INLINE Word key_quad() const { return index / (2 * kHeadOperands); }
    RUDDLE_INLINE Word octet() const { return index / kHeadOperands % 2; }
    RUDDLE_INLINE Word operand() const { return (2 * tile + side) * kHeadOperands + index % kHeadOperands; }
  };

  template <class Action>
  RUDDLE_INLINE void for_each_turn(Action action) {
    // With many turns, there are no registers to keep each one's addresses in.
    const Word lane = kTurns > 4 ? keep_in_loop(lane_index()) : lane_index();
    RUDDLE_UNROLL
    for (int turn = 0; turn < kTurns; ++turn) {
      // Where there are several waves each keeps to one side, and needs only that side's table.
      const int side = waves > 1 ? wave_ % 2 : turn / kSideShares;
      const Word share = waves > 1 ? (turn * waves + wave_ % waves) / 2 : turn % kSideShares;
      const Word index = share * kWaveSize + lane;
      const bool always = kSideItems % kWaveSize == 0 && (turn + 1) * waves <= 2 * kSideShares;
      if (always || index < kSideItems)
        action(fetched_[turn],
               tiles == 1 ? Item{side, 0, index} : Item{side, index / kTileItems, index % kTileItems});
    }
  }

  RUDDLE_INLINE Word side_offset(const Item& item) const {
    return pool_.sides[item.side].offset + item.tile * pool_.tile_bytes;
  }

  template <int first, int end>
  RUDDLE_INLINE void load_words(Word* words, const Item& item, const char* round) const {
    const char* start = round + (side_offset(item) + item.index * 4);
    RUDDLE_UNROLL
    for (int word = first; word < end; ++word) words[word] = load<Word>(start + word * kPlane);
  }

  // Types this wide have a table of zeros. Using the words at once keeps the wait for them, which is also one
  // for every earlier fetch, off the other types' path.
  template <int first, int end>
  RUDDLE_INLINE void load_late_words(Word* words, const Item& item, const char* round) const {
    load_words<first, end>(words, item, round);
    RUDDLE_UNROLL
    for (int word = first; word < end; ++word) words[word] |= pool_.sides[item.side].levels[0];
  }

  RUDDLE_INLINE void fetch(Fetched& fetched, const Item& item, const char* round) const {
    const int bits = pool_.sides[item.side].bits;
    load_words<0, 2>(fetched.words, item, round);
    if (bits > 2) load_words<2, 3>(fetched.words, item, round);
    if (bits > 3) load_words<3, 4>(fetched.words, item, round);
    if (bits > 4) load_words < 4, kFetchedWords<8 ? 4 : 8>(fetched.words, item, round);
    if (bits == kHalfBits) {
      load_words<8, kFetchedWords>(fetched.words, item, round);
    } else {
      fetched.scales = load<Word2>(round + (side_offset(item) + bits * kPlane + item.key_quad() * 8));
    }
  }

  RUDDLE_INLINE void decode(const Fetched& fetched, const Item& item, const char* round,
                            Word2 (&channels)[kItemChannels]) const {
    const CachedSide& side = pool_.sides[item.side];
    Word words[kHalfBits] = {};
    RUDDLE_UNROLL
    for (int word = 0; word < kFetchedWords; ++word) words[word] = fetched.words[word];
    if constexpr (kFetchedWords < 8) {
      if (side.bits > 4) load_late_words<4, 8>(words, item, round);
    }
    if (side.bits < kHalfBits) {
      decode_item(side, words, fetched.scales, channels);
      return;
    }
    load_late_words < kFetchedWords<8 ? 8 : kFetchedWords, kHalfBits>(words, item, round);
    RUDDLE_UNROLL
    for (int channel = 0; channel < kItemChannels; ++channel)
      channels[channel] = {words[2 * channel], words[2 * channel + 1]};
  }

  RUDDLE_INLINE static void store_operands(const Word2 (&channels)[kItemChannels], const Item& item,
                                           char* buffer) {
    char* operand = buffer + item.operand() * kExpandedOperandBytes;
    if (item.side == kValueSide) {
      store_quads<kItemChannels>(operand + Tile::quad_offset(item.octet() * kItemChannels, item.key_quad()),
                                 channels);
      return;
    }
    Word2 quads[kItemChannels];
    RUDDLE_UNROLL
    for (int i = 0; i < kItemChannels; ++i) {
      const int first = i / kItemKeys * 4, key = i % kItemKeys;
      const auto pair = [&](int channel) RUDDLE_INLINE_LAMBDA {
        const Word low = channels[channel][key / 2], high = channels[channel + 1][key / 2];
        return key % 2 == 0 ? pick_bytes<0, 1, 4, 5>(low, high) : pick_bytes<2, 3, 6, 7>(low, high);
      };
      quads[i] = {pair(first), pair(first + 2)};
    }
    store_quads<kItemKeys>(operand + Tile::quad_offset(item.key_quad() * kItemKeys, item.octet() * 2), quads);
  }

  // `quads` is [quad][column]. Those that are neighbours in the operand are stored together.
  template <int columns>
  RUDDLE_INLINE static void store_quads(char* first, const Word2 (&quads)[kItemChannels]) {
    constexpr auto kOffsetOf = [](int i) { return Tile::quad_offset(i % columns, i / columns); };
    constexpr int kPartner = kOffsetOf(1) == 8 ? 1 : kOffsetOf(2) == 8 ? 2 : kOffsetOf(4) == 8 ? 4 : 0;
    RUDDLE_UNROLL
    for (int i = 0; i < kItemChannels; ++i) {
      if constexpr (kPartner == 0) {
        store(first + kOffsetOf(i), quads[i]);
      } else if ((i & kPartner) == 0) {
        store(first + kOffsetOf(i), __builtin_shufflevector(quads[i], quads[i | kPartner], 0, 1, 2, 3));
      }
    }
  }

  const PagePool& pool_;
  Word wave_;
  Fetched fetched_[kTurns];
};

}  // namespace ruddle::gpu
