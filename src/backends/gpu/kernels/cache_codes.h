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
// Levels are stored plus 128. Below the byte 0x48 that makes the half 9 + level / 128.
#pragma once

#include "backends/gpu/kernels/arguments.h"
#include "backends/gpu/kernels/cache_layout.h"
#include "backends/gpu/kernels/primitives/primitives.h"

namespace ruddle::gpu {

inline constexpr int kItemPairs = kItemChannels / 2;
inline constexpr Word kEachNibble = 0x11111111;

// The levels of eight codes, of up to three bits or of up to four.
RUDDLE_INLINE Word2 narrow_levels(const CachedSide& side, Word codes) {
  return look_up_nibbles(side.levels[0], side.levels[1], codes & 7 * kEachNibble);
}

RUDDLE_INLINE Word2 wide_levels(const CachedSide& side, Word codes) {
  const Word2 upper = look_up_nibbles(side.levels[2], side.levels[3], codes & 7 * kEachNibble);
  const Word2 is_upper = look_up_nibbles(0xFF00, 0, codes >> 3 & kEachNibble);
  return (upper & is_upper) | (narrow_levels(side, codes) & ~is_upper);
}

// Two neighbouring keys' values for one channel of a pair.
template <int channel, int first_key>
RUDDLE_INLINE Word scaled_levels(Word2 levels, Word scales) {
  constexpr int kFirst = looked_up_byte(2 * first_key + channel);
  constexpr int kSecond = looked_up_byte(2 * first_key + 2 + channel);
  static_assert(kFirst / 4 == kSecond / 4 && kLevelUnit == 128);
  const auto biased = bits_as<Half2>(pick_bytes<kFirst % 4, 4, kSecond % 4, 4>(levels[kFirst / 4], 0x48));
  return bits_as<Word>((biased - static_cast<_Float16>(9)) * bits_as<Half2>(scales));
}

// Gives each channel's four keys as halves, for codes of up to eight bits.
RUDDLE_INLINE void decode_item(const CachedSide& side, const Word* words, Word2 scales,
                               Word2 (&channels)[kItemChannels]) {
  Word2 levels[kItemPairs];
  if (side.bits < 4) {
    constexpr Word kTwoBits = 3 * kEachNibble;
    const Word spread =
        (words[0] >> 3 & kEachNibble) | (words[1] >> 2 & 2 * kEachNibble) | (words[2] >> 1 & 4 * kEachNibble);
    const Word4 pairs = side.bits == 3 ? Word4{words[0], words[1], words[2], spread}
                                       : Word4{words[0], words[0] >> 2, words[1], words[1] >> 2} & kTwoBits;
    RUDDLE_UNROLL
    for (int pair = 0; pair < kItemPairs; ++pair) levels[pair] = narrow_levels(side, pairs[pair]);
  } else if (side.bits == 4) {
    RUDDLE_UNROLL
    for (int pair = 0; pair < kItemPairs; ++pair) levels[pair] = wide_levels(side, words[pair]);
  } else {
    RUDDLE_UNROLL
    for (int pair = 0; pair < kItemPairs; ++pair) levels[pair] = {words[2 * pair], words[2 * pair + 1]};
  }
  RUDDLE_UNROLL
  for (int pair = 0; pair < kItemPairs; ++pair) {
    channels[2 * pair] = {scaled_levels<0, 0>(levels[pair], scales[0]),
                          scaled_levels<0, 2>(levels[pair], scales[1])};
    channels[2 * pair + 1] = {scaled_levels<1, 0>(levels[pair], scales[0]),
                              scaled_levels<1, 2>(levels[pair], scales[1])};
  }
}

// One key's share of an item. A lane holds a quad of its channels, and its neighbour the other quad.
class ItemWriter {
 public:
  RUDDLE_INLINE ItemWriter(char* side, int head_size, Word key, Word channel)
      : item_(side + item_index(head_size, key, channel) * 4),
        plane_bytes_(word_plane_bytes(head_size)),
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
    return item_ + ((4 * quad_ + channel) * 2 + key_ / 2) * plane_bytes_ + key_ % 2 * 2;
  }

 private:
  RUDDLE_INLINE void set(Word word, Word byte, Word value) const {
    store(item_ + word * plane_bytes_ + byte, static_cast<uint8_t>(value));
  }

  char* item_;
  Word plane_bytes_;
  Word key_;
  Word quad_;
};

}  // namespace ruddle::gpu
