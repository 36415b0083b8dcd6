// The bits of a coded item (cache_layout.h): 4 keys by 8 channels, taken as 4 pairs of channels.
//
// Up to four bits, a pair is a word whose byte j holds key j's two codes, one in each nibble.
//
//   2 bits    Word w is pair 2w, with pair 2w + 1 two bits further up.
//   3 bits    Word w is pair w, with bit w of pair 3 at the top of each nibble.
//   4 bits    Word w is pair w.
//   8 bits    Words 2p and 2p + 1 are pair p's levels, as look_up_nibbles would give them.
//   16 bits   Words 2c and 2c + 1 are channel c's four halves.
//
// Levels are stored plus 128. Below the byte 0x48 that makes the half kLevelBias + level / 128.
#pragma once

#include "backends/gpu/kernels/arguments.h"
#include "backends/gpu/kernels/cache_layout.h"
#include "backends/gpu/kernels/primitives/primitives.h"

namespace ruddle::gpu {

inline constexpr int kHeadSize = RUDDLE_HEAD_SIZE;
inline constexpr int kWordStride = word_plane_bytes(kHeadSize);
inline constexpr int kItemPairs = kItemChannels / 2;
inline constexpr int kLevelBias = 9;
inline constexpr Word kEachNibble = 0x11111111;

// The levels of eight codes of up to three bits.
RUDDLE_INLINE Word2 narrow_levels(const CachedSide& side, Word codes) {
  return look_up_nibbles(side.levels[0], side.levels[1], codes & 7 * kEachNibble);
}

// word(i) gives the item's words.
template <int bits, class Words>
RUDDLE_INLINE Word2 levels_of_pair(const CachedSide& side, Words word, int pair) {
  if constexpr (bits == 2) {
    return narrow_levels(side, word(pair / 2) >> pair % 2 * 2 & 3 * kEachNibble);
  } else if constexpr (bits == 3) {
    const Word spread =
        (word(0) >> 3 & kEachNibble) | (word(1) >> 2 & 2 * kEachNibble) | (word(2) >> 1 & 4 * kEachNibble);
    return narrow_levels(side, pair < 3 ? word(pair) : spread);
  } else if constexpr (bits == 4) {
    return look_up_sixteen(side.levels, word(pair));
  } else {
    return {word(2 * pair), word(2 * pair + 1)};
  }
}

// Two bytes of levels as halves, with their bias.
template <int first, int second>
RUDDLE_INLINE Half2 biased_levels(Word2 levels) {
  static_assert(first / 4 == second / 4 && kLevelUnit == 128);
  return bits_as<Half2>(pick_bytes<4 + first % 4, 0, 4 + second % 4, 0>(0x48, levels[first / 4]));
}

// The four keys of one of a pair's channels. In this and the next, finish(biased levels, the first's key, the
// second's key) gives the word.
template <int channel, class Finish>
RUDDLE_INLINE Word2 channel_values(Word2 levels, Finish finish) {
  return {finish(biased_levels<looked_up_byte(channel), looked_up_byte(2 + channel)>(levels), 0, 1),
          finish(biased_levels<looked_up_byte(4 + channel), looked_up_byte(6 + channel)>(levels), 2, 3)};
}

// Each key's two channels of a pair.
template <class Finish>
RUDDLE_INLINE Word4 key_values(Word2 levels, Finish finish) {
  if constexpr (looked_up_byte(1) != 1) {
    constexpr auto kAt = looked_up_byte;
    levels = {pick_bytes<kAt(0), kAt(1), kAt(2), kAt(3)>(levels[0], levels[1]),
              pick_bytes<kAt(4), kAt(5), kAt(6), kAt(7)>(levels[0], levels[1])};
  }
  return {finish(biased_levels<0, 1>(levels), 0, 0), finish(biased_levels<2, 3>(levels), 1, 1),
          finish(biased_levels<4, 5>(levels), 2, 2), finish(biased_levels<6, 7>(levels), 3, 3)};
}

// One key's share of an item. A lane holds a quad of its channels, and its neighbour the other quad.
class ItemWriter {
 public:
  RUDDLE_INLINE ItemWriter(char* side, Word key, Word channel)
      : item_(side + item_index(kHeadSize, key, channel) * 4),
        key_(key % kItemKeys),
        quad_(channel / 4 % 2) {}

  // Each has a quad's codes in its four low nibbles.
  RUDDLE_INLINE void set_codes(int bits, Word own, Word neighbours) const {
    const Word first = own & 0xFF, second = own >> 8;
    if (bits == 2) {
      set(quad_, key_, first | second << 2);
      return;
    }
    const Word spread = bits == 3 ? (quad_ == 0 ? neighbours : own) >> (8 + 2 * quad_) : 0;
    set(2 * quad_, key_, first | (spread & 0x11) << 3);
    if (bits == 4 || quad_ == 0) set(2 * quad_ + 1, key_, second | (spread & 0x22) << 2);
  }

  RUDDLE_INLINE void set_level(int channel, int level) const {
    const Word byte = looked_up_byte(2 * key_ + channel % 2);
    set(4 * quad_ + channel / 2 * 2 + byte / 4, byte % 4, level + kLevelUnit);
  }

  RUDDLE_INLINE char* half(int channel) const {
    return item_ + ((4 * quad_ + channel) * 2 + key_ / 2) * kWordStride + key_ % 2 * 2;
  }

 private:
  RUDDLE_INLINE void set(Word word, Word byte, Word value) const {
    store(item_ + word * kWordStride + byte, static_cast<uint8_t>(value));
  }

  char* item_;
  Word key_;
  Word quad_;
};

}  // namespace ruddle::gpu
