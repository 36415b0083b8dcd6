// As unpack.h, for the formats whose codes come from a table.
#pragma once

#include "backends/cpu/kernels/unpack.h"

namespace ruddle::cpu::RUDDLE_ISA {

using CodeBytes = Vector<uint8_t, 4 * kLanes>;
using StretchWords = Vector<uint32_t, kStretchGroups>;

template <HasLevels Block>
RUDDLE_INLINE Words unpack_codes(const Block* blocks, int index) {
  constexpr int kBlockGroups = Block::kWeights / kGroup;
  const Words nibbles = split_nibbles(
      index, [&](int group) { return blocks[group / kBlockGroups].low + group % kBlockGroups * kGroup / 2; });
  const auto levels = load<Vector<uint8_t, 16>>(Block::Levels::kValues) + uint8_t{kZeroCode<Block>};
  return look_up_bytes(as<ByteTable>(levels), nibbles);
}

// The levels of a grid without signs have the code of zero added already.
template <class Block, class Grid = typename Block::Grid,
          class Entry = std::conditional_t<Grid::kEntryWeights == 8, uint64_t, uint32_t>>
inline constexpr ConvertedGrid<Grid, Entry> kByteGrid([](uint16_t entry) {
  return static_cast<Entry>(entry_levels<Grid>(entry, Grid::kFlagNegates ? 0 : kZeroCode<Block>));
});

// Block::flags for all of a block's groups.
template <HasGrid Block>
RUDDLE_INLINE StretchWords unpack_flags(const Block* block) {
  if constexpr (std::is_same_v<Block, BlockIQ2_XXS>) {
    return with_even_parity(load<Vector<uint32_t, 16>>(block->groups).odd);
  } else if constexpr (std::is_same_v<Block, BlockIQ3_XXS>) {
    return with_even_parity(load<StretchWords>(block->signs));
  } else if constexpr (std::is_same_v<Block, BlockIQ2_XS>) {
    using Fields = Vector<uint8_t, 32>;
    return with_parity_bits(
        as<StretchWords>(__builtin_convertvector(load<Vector<uint16_t, 32>>(block->entries) >> 9, Fields)));
  } else if constexpr (Block::Grid::kFlagNegates) {
    return load<StretchWords>(block->signs);
  } else {
    return Block::flags_from(__builtin_convertvector(load<Vector<uint16_t, 8>>(block->high), StretchWords));
  }
}

// Long, so one copy serves every kernel.
template <HasGrid Block>
[[gnu::noinline]] void unpack_all_codes(const Block* block, Words* codes) {
  using Grid = typename Block::Grid;
  constexpr int kVectorEntries = sizeof(Words) / Grid::kEntryWeights;
  using Entry = std::remove_cvref_t<decltype(kByteGrid<Block>.entries[0])>;
  uint32_t flags[kStretchGroups];
  store(flags, unpack_flags(block));
  // Masks are quicker to load than to take out of a vector.
  __asm__("" : "+m"(flags));
#pragma unroll 2
  for (int index = 0; index < kStretchVectors; ++index) {
    Vector<Entry, kVectorEntries> entries;
#pragma unroll
    for (int i = 0; i < kVectorEntries; ++i)
      entries[i] = kByteGrid<Block>.entries[block->entry(index * kVectorEntries + i)];
    const auto bits =
        load<std::conditional_t<kVectorGroups == 1, uint32_t, uint64_t>>(flags + index * kVectorGroups);
    const auto levels = as<CodeBytes>(entries), flagged = as<CodeBytes>(bytes_where(bits, -1));
    codes[index] = as<Words>(Grid::kFlagNegates ? (levels ^ flagged) - flagged + uint8_t{kZeroCode<Block>}
                                                : levels + flagged + flagged);
  }
}

// Lane i has the `bits` bits of `word` from i * bits on.
template <int bits>
RUDDLE_INLINE StretchWords fields_of(uint32_t word) {
  return (StretchWords(word) >> (StretchWords{0, 1, 2, 3, 4, 5, 6, 7} * bits)) & ((1 << bits) - 1);
}

template <int count>
RUDDLE_INLINE Vector<float, count> small_to_floats(Vector<uint32_t, count> values) {
  return to_floats(as<Vector<int32_t, count>>(values));
}

RUDDLE_INLINE StretchScales<kStretchGroups> unpack_scales(const BlockIQ4_XS* block) {
  const StretchWords factors =
      fields_of<4>(load<uint32_t>(block->low_factors)) | fields_of<2>(block->high_factors) << 4;
  return around_zero<BlockIQ4_XS>(small_to_floats(factors - 32) * to_float(block->step));
}

RUDDLE_INLINE StretchScales<kStretchGroups> unpack_scales(const BlockMXFP4* blocks) {
  StretchWords exponents;
#pragma unroll
  for (int group = 0; group < kStretchGroups; ++group) exponents[group] = blocks[group].exponent;
  return around_zero<BlockMXFP4>(as<Vector<float, kStretchGroups>>(BlockMXFP4::scale_bits(exponents)));
}

template <HasGrid Block>
RUDDLE_INLINE auto unpack_scales(const Block* block) {
  const auto scaled = [](Half step, auto factors) RUDDLE_INLINE_LAMBDA {
    return around_zero<Block>(small_to_floats(2 * factors + 1) * (to_float(step) * Block::kStepShare));
  };
  if constexpr (std::is_same_v<Block, BlockIQ1_S>) {
    return scaled(block->step,
                  __builtin_convertvector(load<Vector<uint16_t, 8>>(block->high), StretchWords) >> 12 & 7);
  } else if constexpr (std::is_same_v<Block, BlockIQ1_M>) {
    const auto words = load<Vector<uint32_t, 2>>(block->factors);
    const StretchWords shifts = {0, 3, 6, 9, 16, 19, 22, 25};
    return scaled(Block::step_of(words.x, words.y), join(words.x >> shifts, words.y >> shifts) & 7);
  } else if constexpr (std::is_same_v<Block, BlockIQ2_XXS>) {
    return scaled(block->step, load<Vector<uint32_t, 16>>(block->groups).odd >> 28);
  } else if constexpr (std::is_same_v<Block, BlockIQ3_XXS>) {
    return scaled(block->step, load<StretchWords>(block->signs) >> 28);
  } else if constexpr (std::is_same_v<Block, BlockIQ3_S>) {
    return scaled(block->step, fields_of<4>(load<uint32_t>(block->factors)));
  } else {
    const auto words = load<Vector<uint32_t, 2>>(block->factors);
    return scaled(block->step, join(fields_of<4>(words.x), fields_of<4>(words.y)));
  }
}

template <class Block>
RUDDLE_INLINE void unpack_all_codes(const Block* blocks, Words* codes) {
  unroll<kStretchVectors>([&](auto index)
                              RUDDLE_INLINE_LAMBDA { codes[index] = unpack_codes(blocks, index); });
}

}  // namespace ruddle::cpu::RUDDLE_ISA
