// Unpacks a stretch of weights from its GGUF blocks: weight = scale * code + offset, a byte for each code.
// The scalar definitions of quant/blocks.h say the same, one weight at a time.
#pragma once

#include "backends/cpu/kernels.h"
#include "backends/cpu/kernels/isa.h"

namespace ruddle::cpu::RUDDLE_ISA {

inline constexpr int kVectorGroups = 4 * kLanes / kGroup;
inline constexpr int kStretchVectors = kStretchGroups / kVectorGroups;
inline constexpr uint32_t kEachByte = 0x01010101;

// The columns taken at a time. Floats have no blocks to fill, so theirs is shorter.
template <class Block>
inline constexpr int kStretchOf = Block::kQuantized ? kStretch : kGroup;
template <class Block>
inline constexpr int kStretchBytes = kStretchOf<Block> / Block::kWeights * sizeof(Block);
template <class Block>
inline constexpr int kStretchScales = kStretch / Block::kScaleSpan;

// Q4_K and Q5_K keep a pair of groups in the low and high nibbles of 32 bytes.
template <class Block>
concept HasGroupPairs = std::is_same_v<Block, BlockQ4_K> || std::is_same_v<Block, BlockQ5_K>;

// In a format without an offset, the unpacked code that stands for 0.
template <class Block>
inline constexpr int kZeroCode = Block::kBits == 8 ? kByteZero : 1 << (Block::kBits - 1);

// A row's last stretch may run on into the next row, whose weights then meet zeros. Only where it would
// leave the tensor is it copied.
template <class Block>
class StretchReader {
 public:
  explicit StretchReader(const WeightTile& tile) : tensor_end_(tile.tensor_end) {}

  RUDDLE_INLINE const Block* at(const uint8_t* address) {
    if constexpr (Block::kWeights < kStretch) {
      if (tensor_end_ - address < kStretchBytes<Block>) [[unlikely]] {
        address = padded_copy(address);
      }
    }
    return reinterpret_cast<const Block*>(address);
  }

 private:
  [[gnu::noinline]] const uint8_t* padded_copy(const uint8_t* address) {
    __builtin_memset(spare_, 0, sizeof spare_);
    __builtin_memcpy(spare_, address, tensor_end_ - address);
    return spare_;
  }

  const uint8_t* tensor_end_;
  alignas(Block) uint8_t spare_[kStretchBytes<Block>];
};

using GroupWords = Vector<uint32_t, kGroup / 4>;

// A vector of make(group) for the groups that vector `index` of a stretch covers.
template <class Make>
RUDDLE_INLINE auto for_groups(int index, const Make& make) {
  if constexpr (kVectorGroups == 1) {
    return make(index);
  } else {
    return join(make(2 * index), make(2 * index + 1));
  }
}

// A group's field of `bits` bits is in the 32 bytes at address(group), shifted left by shift(group).
template <int bits, class Address, class Shift>
RUDDLE_INLINE Words bit_field(int index, const Address& address, const Shift& shift) {
  const Words bytes = for_groups(index, [&](int group) { return load<GroupWords>(address(group)); });
  const Words shifts = for_groups(index, [&](int group) { return GroupWords(shift(group)); });
  return (bytes >> shifts) & (((1 << bits) - 1) * kEachByte);
}

// A group's nibbles are in the 16 bytes at address(group): the low ones, then the high ones.
template <class Address>
RUDDLE_INLINE Words split_nibbles(int index, const Address& address) {
  const Words bytes = for_groups(index, [&](int group) {
    const auto low = load<Vector<uint32_t, 4>>(address(group));
    return join(low, low);
  });
  const Words shifts = for_groups(index, [](int) { return GroupWords{0, 0, 0, 0, 4, 4, 4, 4}; });
  return (bytes >> shifts) & (15 * kEachByte);
}

// As two_bits_at().
RUDDLE_INLINE Words two_bit_fields(const uint8_t* bytes, int index) {
  return bit_field<2>(
      index, [&](int group) { return bytes + group / 4 * kGroup; }, [](int group) { return group % 4 * 2; });
}

template <class Block>
  requires(Block::kWeights == kGroup && Block::kBits < 8 && !HasLevels<Block>)
RUDDLE_INLINE Words unpack_codes(const Block* blocks, int index) {
  Words codes = split_nibbles(index, [&](int group) { return blocks[group].low; });
  if constexpr (Block::kBits == 5) {
    uint64_t high = 0;
    for (int i = 0; i < kVectorGroups; ++i) {
      high |= uint64_t{load<uint32_t>(blocks[index * kVectorGroups + i].high)} << (kGroup * i);
    }
    codes |= bytes_where(high, 16);
  }
  return codes;
}

RUDDLE_INLINE Words unpack_codes(const BlockQ8_0* blocks, int index) {
  const Words codes = for_groups(index, [&](int group) { return load<GroupWords>(blocks[group].codes); });
  return codes ^ (kByteZero * kEachByte);
}

RUDDLE_INLINE Words unpack_codes(const BlockQ2_K* block, int index) {
  return two_bit_fields(block->low, index);
}

RUDDLE_INLINE Words unpack_codes(const BlockQ3_K* block, int index) {
  return two_bit_fields(block->low, index) |
         bit_field<1>(index, [&](int) { return block->high; }, [](int group) { return group; }) << 2;
}

template <class Block>
  requires HasGroupPairs<Block>
RUDDLE_INLINE Words unpack_codes(const Block* block, int index) {
  Words codes = bit_field<4>(
      index, [&](int group) { return block->low + group / 2 * kGroup; },
      [](int group) { return group % 2 * 4; });
  if constexpr (Block::kBits == 5) {
    codes |= bit_field<1>(index, [&](int) { return block->high; }, [](int group) { return group; }) << 4;
  }
  return codes;
}

inline constexpr int kVectorPairs = kLanes / 4;

// Where the products allow codes of 8 bits, unpack_half_groups leaves high nibbles in place.
template <class Block>
inline constexpr int kHighNibbleFactor = std::is_same_v<Block, BlockQ4_K> && kByteZero != 0 ? 16 : 1;

// The codes that go with QuantizedStretch::nibble_order[nibble][half], from `first_pair` on.
template <int nibble, int half, class Block>
RUDDLE_INLINE Words unpack_half_groups(const Block* block, int first_pair) {
  const uint8_t* pairs = block->low + first_pair * kGroup;
  const Words low = pick<kLanes>(load<Words>(pairs), load<Words>(pairs + sizeof(Words)),
                                 [](int lane) { return lane / 4 * 8 + half * 4 + lane % 4; });
  if constexpr (nibble == 1 && kHighNibbleFactor<Block> == 16) return low & (0xF0 * kEachByte);
  Words codes = (low >> (4 * nibble)) & (15 * kEachByte);
  if constexpr (Block::kBits == 5) {
    const auto high = load<Vector<uint32_t, 4>>(block->high + half * kGroup / 2);
    Words groups;
    for (int lane = 0; lane < kLanes; ++lane) groups[lane] = 2 * (first_pair + lane / 4) + nibble;
    codes |= ((pick<kLanes>(high, high, [](int lane) { return lane % 4; }) >> groups) & kEachByte) << 4;
  }
  return codes;
}

RUDDLE_INLINE Words unpack_codes(const BlockQ6_K* block, int index) {
  const int first = index * kVectorGroups;
  const Words low = load<Words>(block->low + (first / 4 * 2 + first % 2) * kGroup) >> (first / 2 % 2 * 4);
  return (low & (15 * kEachByte)) | two_bit_fields(block->high, index) << 4;
}

template <int count>
struct StretchScales {
  Vector<float, count> scales;
  Vector<float, count> offsets;
};

template <class Block, int count>
RUDDLE_INLINE StretchScales<count> around_zero(Vector<float, count> scales) {
  return {scales, scales * static_cast<float>(-kZeroCode<Block>)};
}

template <class Block>
  requires(Block::kWeights == kGroup)
RUDDLE_INLINE StretchScales<kStretchGroups> unpack_scales(const Block* blocks) {
  const auto gather = [&](Half Block::* field) RUDDLE_INLINE_LAMBDA {
    Vector<uint16_t, kStretchGroups> halves;
#pragma unroll
    for (int group = 0; group < kStretchGroups; ++group) halves[group] = (blocks[group].*field).bits;
    return halves_to_floats(halves);
  };
  const auto scales = gather(&Block::step);
  if constexpr (Block::kHasOffset) {
    return {scales, gather(&Block::minimum)};
  } else {
    return around_zero<Block>(scales);
  }
}

template <class Block>
  requires HasGroupPairs<Block>
RUDDLE_INLINE StretchScales<kStretchGroups> unpack_scales(const Block* block) {
  using Quad = Vector<uint32_t, 4>;
  const auto header = load<Quad>(&block->scales);  // The two steps, then the 12 packed bytes.
  const Quad low = (header.s1323 >> Quad{0, 0, 0, 4}) & (Quad{63, 15, 63, 15} * kEachByte);
  const Quad high = (header.s1122 >> 2) & (Quad{0, 48, 0, 48} * kEachByte);
  const auto fields = to_floats(as<Vector<uint8_t, 16>>(low | high));
  const auto steps = halves_to_floats(as<Vector<uint16_t, 8>>(header).lo);
  return {fields.lo * steps.x, fields.hi * -steps.y};
}

RUDDLE_INLINE StretchScales<2 * kStretchGroups> unpack_scales(const BlockQ2_K* block) {
  const auto factors =
      __builtin_convertvector(load<Vector<uint8_t, 16>>(block->factors), Vector<int32_t, 16>);
  return {to_floats(factors & 15) * to_float(block->step),
          to_floats(factors >> 4) * -to_float(block->minimum_step)};
}

RUDDLE_INLINE StretchScales<2 * kStretchGroups> unpack_scales(const BlockQ3_K* block) {
  using Quad = Vector<uint32_t, 4>;
  const Quad low = (load<Vector<uint32_t, 2>>(block->factors).xyxy >> Quad{0, 0, 4, 4}) & (15 * kEachByte);
  const Quad high = (Quad(load<uint32_t>(block->factors + 8)) >> Quad{0, 2, 4, 6}) & (3 * kEachByte);
  return around_zero<BlockQ3_K>((to_floats(as<Vector<int8_t, 16>>(low | high << 4)) - 32) *
                                to_float(block->step));
}

RUDDLE_INLINE StretchScales<2 * kStretchGroups> unpack_scales(const BlockQ6_K* block) {
  return around_zero<BlockQ6_K>(to_floats(load<Vector<int8_t, 16>>(block->scales)) * to_float(block->step));
}

// The activations' sums that go with a format's offsets.
template <class Block>
RUDDLE_INLINE const float* sums_for(const QuantizedStretch& activations) {
  return Block::kScaleSpan == kGroup ? activations.sums : activations.half_sums;
}

}  // namespace ruddle::cpu::RUDDLE_ISA
