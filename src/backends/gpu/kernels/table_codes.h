// A chunk's codes in the formats that look them up. packed_codes.h says what such a type provides.
#pragma once

#include "backends/gpu/kernels/packed_codes.h"

namespace ruddle::gpu {

// Up to four levels, a byte each.
template <class Level>
constexpr Word level_word(int count, Level level) {
  Word word = 0;
  for (int i = 0; i < count; ++i) word |= Word{static_cast<uint8_t>(level(i))} << (8 * i);
  return word;
}

// A slice has a word for each group, whose nibbles are in the order that look_up_nibbles wants.
template <class Block, int count>
struct LevelCodes {
  static constexpr int kRowBytes = kChunkWeights / 2;
  static constexpr int kUsedBits = 8;

  Word nibbles[count * kChunkGroups];

  template <Reuse reuse>
  RUDDLE_INLINE void load(const char* chunk, int row, int first_slice) {
    load_words<reuse, count * kChunkGroups>(nibbles, chunk + row * 16, first_slice * kChunkGroups);
  }

  RUDDLE_INLINE Word bytes(int slice, int group, int half, const Word*) const {
    constexpr Word kLevels[] = {levels_from(0), levels_from(4), levels_from(8), levels_from(12)};
    return look_up_sixteen(kLevels, nibbles[slice * kChunkGroups + group])[half];
  }

  RUDDLE_INLINE static float factor(int) { return 1; }

  RUDDLE_INLINE static void pack(const SourceChunk<Block>& source, char* chunk, int row, int slice) {
    RUDDLE_ROLLED
    for (int group = 0; group < kChunkGroups; ++group) {
      const Word first = source.first + group * kGroupWeights;
      Word word = 0;
      if (first < source.end) {
        const uint8_t* own =
            source.blocks[first / Block::kWeights].low + first % Block::kWeights / 2 + slice * 4;
        RUDDLE_UNROLL
        for (int nibble = 0; nibble < 8; ++nibble) {
          const Word byte = looked_up_byte(nibble);
          word |= ((Word{own[byte % 4]} >> (byte / 4 * 4)) & 15) << (4 * nibble);
        }
      }
      store(chunk + row * 16 + word_offset(slice * kChunkGroups + group), word);
    }
  }

 private:
  static constexpr Word levels_from(int first) {
    return level_word(4, [=](int i) { return Block::Levels::kValues[first + i]; });
  }
};

// An entry of 4 weights is their levels. One of 8 is their digits, as nibbles for look_up_nibbles.
template <class Grid>
constexpr Word device_entry(uint16_t entry) {
  if (Grid::kEntryWeights == 4) return static_cast<Word>(entry_levels<Grid>(entry));
  Word nibbles = 0;
  for (int i = 0; i < 8; ++i) nibbles |= static_cast<Word>(Grid::digit(entry, looked_up_byte(i))) << (4 * i);
  return nibbles;
}

// Never written. As a constant it would lie in memory that serves one lane at a time.
template <class Grid>
// NOLINTNEXTLINE(bugprone-dynamic-static-initializers): clang allows a device only constant ones.
__attribute__((device)) static ConvertedGrid<Grid, Word> device_grid(device_entry<Grid>);

// The planes of the entries' low bytes, in the order [place in a half][group][half]; a plane with a word of
// signs for each group, if the grid has signs; then, for each row, the file's own `high` bytes.
//
// In a word of signs, each nibble is for one place in a run of 8 weights, and has a bit for each of the four
// runs. Where the file implies a run's last sign, the top nibble holds the factor or the entries' ninth bits.
template <class Block, int count>
struct GridCodes {
  using Grid = typename Block::Grid;
  static constexpr int kEntrySlices = Grid::kEntryWeights / 4;
  static constexpr int kHalfEntries = kChunkSlices / kEntrySlices;
  static constexpr int kSignsOffset = kHalfEntries / 2 * kPlaneBytes;
  static constexpr int kHighOffset = kSignsOffset + (Grid::kFlagNegates ? kPlaneBytes : 0);
  static constexpr int kHighWords = [] {
    if constexpr (requires { Block::high; }) return int{sizeof(Block::high)} / 8;
    return 0;
  }();
  static constexpr int kRowBytes = kHighOffset / kTileSize + 4 * kHighWords;
  static constexpr int kUsedBits = 8;

  Word low[2 * ceil_div(count, kEntrySlices)];
  Word signs[kChunkGroups];
  Word high[2];
  Word first_slice;

  template <Reuse reuse>
  RUDDLE_INLINE void load(const char* chunk, int row, int slice) {
    first_slice = slice;
    load_words<reuse, 2 * ceil_div(count, kEntrySlices)>(low, chunk + row * 16,
                                                         first_slice / kEntrySlices * 2);
    if constexpr (Grid::kFlagNegates)
      load_words<reuse, kChunkGroups>(signs, chunk + kSignsOffset + row * 16, 0);
    if constexpr (kHighWords > 0)
      load_words<reuse, kHighWords>(high, chunk + kHighOffset + row * 4 * kHighWords, 0);
  }

  RUDDLE_INLINE Word bytes(int slice, int group, int half, const Word* grid) const {
    const int place = slice / kEntrySlices;
    const Word top = top_bits(group) >> (first_slice / kEntrySlices * kTopStride) >>
                     ((half * kHalfEntries + place) * kTopStride);
    const Word entry =
        grid[byte_at(low[2 * place + group / 2], group % 2 * 2 + half) | (top & kTopMask) << 8];
    if constexpr (kEntrySlices == 1) {
      const auto bit = [](Word own) { return own % 2 * 4 + own / 2; };
      const Word ones = all_signs(group) >> bit(first_slice) >> (bit(slice) + 2 * half) & 0x01010101;
      return (entry ^ ((ones << 8) - ones)) + ones;  // No level is 0, so nothing carries.
    } else {
      constexpr Word kPlain = level_word(3, [](int i) { return Grid::kLevels[i]; });
      constexpr Word kFlagged = level_word(3, [](int i) { return Grid::flagged(Grid::kLevels[i]); });
      Word levels = kPlain, nibbles = entry;
      if constexpr (Grid::kFlagNegates) {
        const Word own = all_signs(group) >> (first_slice / 2) >> place;
        nibbles |= (half == 0 ? own << 2 : own) & 0x44444444;
      } else {
        const Word flag = __is_same(Block, BlockIQ1_M) ? top & 8 : top_bits(group) & 0x8000;
        levels = flag != 0 ? kFlagged : kPlain;
      }
      constexpr int kSecondWordShift = looked_up_byte(1) == 4 ? 4 : 16;
      return look_up_nibbles(levels, kFlagged, nibbles >> ((first_slice + slice) % 2 * kSecondWordShift))[0];
    }
  }

  RUDDLE_INLINE float factor(int group) const {
    if constexpr (kSignsHoldFactor) return odd_multiple(1, signs[group] >> 28);
    if constexpr (__is_same(Block, BlockIQ1_S)) return odd_multiple(1, top_bits(group) >> 12 & 7);
    return 1;
  }

  // Each thread also takes the signs of the group, and the high word, with its slice's number.
  RUDDLE_INLINE static void pack(const SourceChunk<Block>& source, char* chunk, int row, int slice) {
    const Block& block = *source.blocks;
    const int first_group = source.first / kGroupWeights;
    if (slice < kHalfEntries) {
      RUDDLE_ROLLED
      for (int word = 0; word < 2; ++word) {
        Word bytes = 0;
        RUDDLE_UNROLL
        for (int i = 0; i < 4; ++i)
          bytes |= (block.entry((first_group * 2 + word * 4 + i) * kHalfEntries + slice) & 0xFFU) << (8 * i);
        store(chunk + row * 16 + word_offset(2 * slice + word), bytes);
      }
    }
    if constexpr (Grid::kFlagNegates)
      store(chunk + kSignsOffset + row * 16 + slice * 4, packed_signs(block, first_group + slice));
    if constexpr (kHighWords > 0) {
      const auto* own = reinterpret_cast<const uint16_t*>(block.high) + first_group / 2 * kHighWords;
      if (slice < kHighWords)
        store(chunk + kHighOffset + (row * kHighWords + slice) * 4, word_at(own + 2 * slice));
    }
  }

 private:
  static constexpr Word kTopMask = ConvertedGrid<Grid, Word>::kSize / 256 - 1;
  static constexpr int kTopStride = [] {
    if constexpr (kHighWords > 0) return Block::kHighStride;
    return 1;
  }();
  static constexpr bool kImpliesSigns = kHighWords == 0;
  static constexpr bool kSignsHoldFactor = kImpliesSigns && kTopMask == 0;

  // Starts with what the group's entries have above their low bytes, kTopStride bits apart.
  RUDDLE_INLINE Word top_bits(int group) const {
    if constexpr (kImpliesSigns) return signs[group] >> 28;
    return high[group * kHighWords / 4] >> (group * kHighWords % 4 * 8);
  }

  RUDDLE_INLINE Word all_signs(int group) const {
    if constexpr (!kImpliesSigns) return signs[group];
    Word parity = signs[group] ^ signs[group] << 16;
    parity ^= parity << 8;
    parity ^= parity << 4;
    return signs[group] ^ (parity & 0xF0000000);
  }

  RUDDLE_INLINE static Word packed_signs(const Block& block, int group) {
    const Word flags = block.flags(group);
    Word word = 0;
    RUDDLE_UNROLL
    for (int nibble = 0; nibble < (kImpliesSigns ? 7 : 8); ++nibble) {
      const int weight = kEntrySlices == 2 ? looked_up_byte(nibble) : nibble % 2 * 4 + nibble / 2;
      word |=
          (flags >> weight & 0x01010101) * 0x01020408 >> 24 << (4 * nibble);  // Gathers a bit of each byte.
    }
    if constexpr (kSignsHoldFactor) {
      word |= block.factor(group) << 28;
    } else if constexpr (kImpliesSigns) {
      for (int run = 0; run < 4; ++run)
        word |= static_cast<Word>(block.entry(4 * group + run)) >> 8 << (28 + run);
    }
    return word;
  }
};

}  // namespace ruddle::gpu
