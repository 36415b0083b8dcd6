#pragma once

// What global, scratch and LDS instructions share: how a lane's bytes sit in registers, and the atomics.

#include <optional>

#include "isa/operation.h"

namespace ruddle::hipsim {

inline constexpr int kMaxTransferBytes = 16;

struct Transfer {
  enum Part : u8 { kWholeRegister, kLowHalf, kHighHalf };  // the halves are the d16 forms

  int bytes;
  bool sign_extend = false;
  Part part = kWholeRegister;
  bool clears_other_half = false;
};

// Reads a mnemonic's ending in any generation's spelling: dwordx4, b128, ubyte_d16_hi, d16_hi_u8.
std::optional<Transfer> parse_transfer(std::string_view ending, const Target& target);

template <int kBytes>
[[gnu::always_inline]] inline void load_lane(const Transfer& transfer, Wave& wave, int reg, int lane,
                                             const u8* from) {
  u32* to = &wave.at(reg, lane);
  if constexpr (kBytes >= 4) {
    for (int word = 0; word < kBytes / 4; ++word) std::memcpy(to + word * kRowLanes, from + 4 * word, 4);
  } else {
    constexpr u32 kSign = 1U << (8 * kBytes - 1);
    u32 value = 0;
    std::memcpy(&value, from, kBytes);
    if (transfer.sign_extend) value = (value ^ kSign) - kSign;
    const u32 old = transfer.clears_other_half ? 0 : *to;
    if (transfer.part == Transfer::kLowHalf) value = (old & 0xffff0000) | (value & 0xffff);
    if (transfer.part == Transfer::kHighHalf) value = (old & 0xffff) | value << 16;
    *to = value;
  }
}

template <int kBytes>
[[gnu::always_inline]] inline void store_lane(const Transfer& transfer, Wave& wave, int reg, int lane,
                                              u8* to) {
  const u32* from = &wave.at(reg, lane);
  if constexpr (kBytes >= 4) {
    for (int word = 0; word < kBytes / 4; ++word) std::memcpy(to + 4 * word, from + word * kRowLanes, 4);
  } else {
    const u32 value = transfer.part == Transfer::kHighHalf ? *from >> 16 : *from;
    std::memcpy(to, &value, kBytes);
  }
}

// Calls make.operator()<bytes>(), so that the loops over lanes are compiled for each width.
template <class Make>
OperationPtr for_width(int bytes, Make make) {
  switch (bytes) {
    case 1:
      return make.template operator()<1>();
    case 2:
      return make.template operator()<2>();
    case 4:
      return make.template operator()<4>();
    case 8:
      return make.template operator()<8>();
    case 12:
      return make.template operator()<12>();
    default:
      return make.template operator()<kMaxTransferBytes>();
  }
}

// An integer atomic. Floating-point atomics are left unknown, as Ruddle's kernels must not use them.
struct Atomic {
  u64 (*update)(u64 old, u64 value, u64 expected);
  int bytes;
  bool compares;

  // Applies it to `memory` with a lane's registers. `result` is -1 if the old value isn't wanted.
  void apply(u8* memory, Wave& wave, int lane, int value, int expected, int result) const;
};

// Reads "add_u32", "umax_x2" or "cmpswap".
std::optional<Atomic> parse_atomic(std::string_view ending);

}  // namespace ruddle::hipsim
