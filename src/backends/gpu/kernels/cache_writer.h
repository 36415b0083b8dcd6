// Writes one key's K or V, which a wave holds in shared memory, to its page.
#pragma once

#include "backends/gpu/kernels/cache_codes.h"
#include "backends/gpu/kernels/primitives/tile.h"

namespace ruddle::gpu {

// Calls visit(first channel) for this lane's share of a head, `width` channels at a time.
template <int width, class Visit>
RUDDLE_INLINE void share_channels(int size, Visit visit) {
  constexpr int kTurns = ceil_div(kHeadSize, width * kWaveSize);
  _Pragma("unroll 2") for (int turn = 0; turn < kTurns; ++turn) {
    const int channel = (turn * kWaveSize + lane_index()) * width;
    if (channel < size) visit(channel);
  }
}

class CacheWriter {
 public:
  RUDDLE_INLINE CacheWriter(const CachedHeads& cache, const PagePool& pool, int side, int page, int kv_head,
                            Word key)
      : cache_(cache),
        pool_(pool),
        side_(pool.sides[side]),
        tile_(pool.pages + side_.offset +
              static_cast<size_t>((page * cache.kv_heads + kv_head) * kPageKeyTiles + key / kTileSize) *
                  static_cast<Word>(pool.tile_bytes)),
        key_(key % kTileSize),
        is_key_(side == kKeySide) {}

  RUDDLE_INLINE void write(const float* head) const {
    if (side_.bits < kHalfBits) {
      compress(head);
      return;
    }
    share_channels<4>(cache_.head_size, [&](int channel) RUDDLE_INLINE_LAMBDA {
      set_quad(channel, pack_halves(load<Float4>(head + channel)));
    });
  }

  // Makes the vector zero. Here `parts` threads share the work, rather than a wave.
  RUDDLE_INLINE void clear(int part, int parts) const {
    if (side_.bits < kHalfBits) {
      if (part == 0) set_scale(0);
      return;
    }
    RUDDLE_ROLLED
    for (int channel = 4 * part; channel < cache_.head_size; channel += 4 * parts) set_quad(channel, 0);
  }

 private:
  RUDDLE_INLINE ItemWriter item_of(Word channel) const { return {tile_, key_, channel}; }

  RUDDLE_INLINE void set_scale(float scale) const {
    store(tile_ + side_.bits * kWordStride + key_ * 2, static_cast<uint16_t>(pack_halves(scale, 0)));
  }

  RUDDLE_INLINE void set_quad(Word channel, Word2 halves) const {
    const auto set_each = [&](auto address_of) RUDDLE_INLINE_LAMBDA {
      RUDDLE_UNROLL
      for (int i = 0; i < 4; ++i) store(address_of(i), static_cast<uint16_t>(halves[i / 2] >> i % 2 * 16));
    };
    char* operand = tile_ + channel / kTileSize * kOperandBytes;
    if (!pool_.plain) {
      const ItemWriter item = item_of(channel);
      set_each([&](int i) RUDDLE_INLINE_LAMBDA { return item.half(i); });
    } else if (is_key_) {
      store(operand + Tile::quad_offset(key_, channel % kTileSize / 4), halves);
    } else {
      char* first = operand + Tile::quad_offset(channel % kTileSize, key_ / 4) + key_ % 4 * 2;
      set_each([&](int i) RUDDLE_INLINE_LAMBDA { return first + Tile::quad_offset(i, 0); });
    }
  }

  // Calls visit(channel, quad, is_real) in every lane, with zeros past the head's end.
  template <class Visit>
  RUDDLE_INLINE void for_each_quad(const float* head, Visit visit) const {
    RUDDLE_ROLLED
    for (int first = 0; first < kHeadSize; first += 4 * kWaveSize) {
      const int channel = first + 4 * lane_index();
      const bool is_real = kHeadSize % (4 * kWaveSize) == 0 || channel < kHeadSize;
      visit(channel, is_real ? load<Float4>(head + channel) : Float4{}, is_real);
    }
  }

  RUDDLE_INLINE void compress(const float* head) const {
    float squares = 0, largest = 1e-30F;
    for_each_quad(head, [&](int, Float4 quad, bool) RUDDLE_INLINE_LAMBDA {
      RUDDLE_UNROLL
      for (int i = 0; i < 4; ++i) {
        squares += quad[i] * quad[i];
        largest = max(largest, abs(quad[i]));
      }
    });
    squares = reduce_lanes(squares, Add{});
    const int own_level_squares =
        side_.bits == 8 ? write_levels(head, reduce_lanes(largest, Max{})) : write_codes(head, squares);
    const float level_squares = reduce_lanes(static_cast<float>(own_level_squares), Add{});

    constexpr float kLargestHalf = 65504;
    const float scale = kLevelUnit * squares * reciprocal_sqrt(max(squares * level_squares, 1e-30F));
    if (lane_index() == 0) set_scale(scale > kLargestHalf ? kLargestHalf : scale);  // Keeps a NaN.
  }

  // This and the next return the lane's sum of squared levels.
  RUDDLE_INLINE int write_levels(const float* head, float largest) const {
    const float per_unit = (kLevelUnit - 1) * reciprocal(largest);
    int level_squares = 0;
    for_each_quad(head, [&](int channel, Float4 quad, bool is_real) RUDDLE_INLINE_LAMBDA {
      if (!is_real) return;
      // Adding 1.5 * 2^23 rounds, and leaves the two's complement integer in the low bits.
      const auto rounded = bits_as<Word4>(quad * per_unit + 0x1.8p23F);
      RUDDLE_UNROLL
      for (int i = 0; i < 4; ++i) {
        const int level = static_cast<int8_t>(rounded[i]);
        item_of(channel).set_level(i, level);
        level_squares += level * level;
      }
    });
    return level_squares;
  }

  RUDDLE_INLINE int write_codes(const float* head, float squares) const {
    const float per_unit = reciprocal_sqrt(squares * (1.0F / kHeadSize));
    const Word first_positive = 1U << (side_.bits - 1);
    int level_squares = 0;
    for_each_quad(head, [&](int channel, Float4 quad, bool is_real) RUDDLE_INLINE_LAMBDA {
      const Float4 magnitudes = __builtin_elementwise_abs(quad) * per_unit;
      Word steps = 0;  // From the middle, a nibble for each value.
      const auto count_steps = [&](int first, int end) RUDDLE_INLINE_LAMBDA {
        RUDDLE_UNROLL
        for (int i = 4 * first; i < 4 * end; ++i)
          steps += magnitudes[i % 4] > side_.thresholds[i / 4] ? 1U << i % 4 * 4 : 0;
      };
      count_steps(0, 3);
      if (side_.bits == 4) count_steps(3, 7);
      // The negative levels mirror the positive ones, so their codes have every bit flipped.
      Word codes = steps | first_positive * 0x1111;
      RUDDLE_UNROLL
      for (int i = 0; i < 4; ++i) codes ^= quad[i] > 0 ? 0 : (2 * first_positive - 1) << 4 * i;
      const Word neighbours = shuffle_xor<1>(codes);
      if (!is_real) return;
      item_of(channel).set_codes(side_.bits, codes, neighbours);
      const Word2 levels = look_up_sixteen(side_.levels, codes | neighbours << 16) ^ 0x80808080;
      level_squares = dot4(levels[0], levels[0], dot4(levels[1], levels[1], level_squares));
    });
    // Both lanes of an item have counted all of it.
    return lane_index() % 2 == 0 ? level_squares : 0;
  }

  const CachedHeads& cache_;
  const PagePool& pool_;
  const CachedSide& side_;
  char* tile_;
  Word key_;  // Within the tile.
  bool is_key_;
};

}  // namespace ruddle::gpu
