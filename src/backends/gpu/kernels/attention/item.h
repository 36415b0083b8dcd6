// Expands one item of a coded tile into the operands of a plain one, in shared memory.
#pragma once

#include "backends/gpu/kernels/attention/task.h"
#include "backends/gpu/kernels/cache_codes.h"
#include "backends/gpu/kernels/primitives/tile.h"

namespace ruddle::gpu {

// `quads` is [quad][column]. Those that are neighbours in the operand are stored together.
template <int columns>
RUDDLE_INLINE void store_quads(char* first, const Word2 (&quads)[kItemChannels]) {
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

class Item {
 public:
  // `index` is as item_index gives it.
  RUDDLE_INLINE Item(const PagePool& pool, int side, Word tile, Word index)
      : format_(pool.sides[side]),
        side_offset_(format_.offset + tile * pool.tile_bytes),
        side_(side),
        tile_(tile),
        index_(index) {}

  // From the coded tiles that start at `round`.
  RUDDLE_INLINE Word word(const char* round, int index) const {
    return load<Word>(round + (side_offset_ + index_ * 4) + index * kWordStride);
  }

  template <int bits>
  RUDDLE_INLINE void expand_values(const char* round, char* buffer) const {
    Vector<_Float16, kItemKeys> scales = {};
    if constexpr (bits < kHalfBits)
      scales = load<decltype(scales)>(round + (side_offset_ + key_quad() * 8) + bits * kWordStride);
    const auto scale = [&](Half2 biased, int first, int second) RUDDLE_INLINE_LAMBDA {
      return bits_as<Word>(without_bias(biased) * Half2{scales[first], scales[second]});
    };
    expand<bits>([&](int index) RUDDLE_INLINE_LAMBDA { return word(round, index); }, buffer, scale, scale);
  }

  // Leaves the scales, and the keys' bias, to the scores and weights. Over a long sum of values the bias
  // would drown the rest, so they lose theirs.
  template <int bits, class Words>
  RUDDLE_INLINE void expand_levels(Words word, char* buffer) const {
    expand<bits>(
        word, buffer, [](Half2 biased, int, int) RUDDLE_INLINE_LAMBDA { return bits_as<Word>(biased); },
        [](Half2 biased, int, int) RUDDLE_INLINE_LAMBDA { return bits_as<Word>(without_bias(biased)); });
  }

 private:
  RUDDLE_INLINE static Half2 without_bias(Half2 biased) { return biased - static_cast<_Float16>(kLevelBias); }

  template <int bits, class Words, class FinishKeys, class FinishValues>
  RUDDLE_INLINE void expand(Words word, char* buffer, FinishKeys finish_keys,
                            FinishValues finish_values) const {
    if constexpr (bits == kHalfBits) {
      expand_halves(word, buffer);
    } else {
      Word2 levels[kItemPairs];
      RUDDLE_UNROLL
      for (int pair = 0; pair < kItemPairs; ++pair) levels[pair] = levels_of_pair<bits>(format_, word, pair);
      if (side_ == kValueSide) {
        store_channels(buffer, [&](int channel) RUDDLE_INLINE_LAMBDA {
          return channel % 2 == 0 ? channel_values<0>(levels[channel / 2], finish_values)
                                  : channel_values<1>(levels[channel / 2], finish_values);
        });
      } else {
        store_keys(buffer,
                   [&](int pair) RUDDLE_INLINE_LAMBDA { return key_values(levels[pair], finish_keys); });
      }
    }
  }

  template <class Words>
  RUDDLE_INLINE void expand_halves(Words word, char* buffer) const {
    if (side_ == kValueSide) {
      store_channels(buffer, [&](int channel) RUDDLE_INLINE_LAMBDA {
        return Word2{word(2 * channel), word(2 * channel + 1)};
      });
      return;
    }
    store_keys(buffer, [&](int pair) RUDDLE_INLINE_LAMBDA {
      const Word4 own = {word(4 * pair), word(4 * pair + 1), word(4 * pair + 2), word(4 * pair + 3)};
      return Word4{pick_bytes<0, 1, 4, 5>(own[0], own[2]), pick_bytes<2, 3, 6, 7>(own[0], own[2]),
                   pick_bytes<0, 1, 4, 5>(own[1], own[3]), pick_bytes<2, 3, 6, 7>(own[1], own[3])};
    });
  }

  RUDDLE_INLINE Word key_quad() const { return index_ / (2 * kHeadOperands); }
  RUDDLE_INLINE Word octet() const { return index_ / kHeadOperands % 2; }
  RUDDLE_INLINE char* operand_in(char* buffer) const {
    return buffer + ((2 * tile_ + side_) * kHeadOperands + index_ % kHeadOperands) * kExpandedOperandBytes;
  }

  // keys_of(channel) gives its four keys.
  template <class Keys>
  RUDDLE_INLINE void store_channels(char* buffer, Keys keys_of) const {
    Word2 quads[kItemChannels];
    RUDDLE_UNROLL
    for (int channel = 0; channel < kItemChannels; ++channel) quads[channel] = keys_of(channel);
    store_quads<kItemChannels>(operand_in(buffer) + Tile::quad_offset(octet() * kItemChannels, key_quad()),
                               quads);
  }

  // keys_of(pair) gives each key's two channels.
  template <class Keys>
  RUDDLE_INLINE void store_keys(char* buffer, Keys keys_of) const {
    Word2 quads[kItemChannels];
    RUDDLE_UNROLL
    for (int quad = 0; quad < 2; ++quad) {
      const Word4 low = keys_of(2 * quad), high = keys_of(2 * quad + 1);
      RUDDLE_UNROLL
      for (int key = 0; key < kItemKeys; ++key) quads[quad * kItemKeys + key] = {low[key], high[key]};
    }
    store_quads<kItemKeys>(operand_in(buffer) + Tile::quad_offset(key_quad() * kItemKeys, octet() * 2),
                           quads);
  }

  const CachedSide& format_;
  Word side_offset_;
  int side_;
  Word tile_;
  Word index_;
};

}  // namespace ruddle::gpu
