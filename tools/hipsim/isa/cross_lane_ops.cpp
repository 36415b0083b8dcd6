// Instructions that move values between lanes, or between a lane and a scalar register. DPP is in dpp.cpp.

#include <array>

#include "isa/numbers.h"
#include "machine/fault.h"

namespace ruddle::hipsim {
namespace {

using Decoder = OperationPtr (*)(Assembly&);
using Lanes = std::array<u32, kMaxLanes>;

Uniform uniform(const Assembly& assembly, int index) { return {assembly.operand(index), ValueType::kBits32}; }

Lanes copy_of(Wave& wave, int reg) {
  Lanes values;
  for (int half = 0; half < wave.halves(); ++half)
    std::copy_n(wave.row(half, reg), kRowLanes, &values[half * kRowLanes]);
  return values;
}

// Each active lane reads the lane that `source_lane` names; an inactive lane gives 0.
template <class SourceLane>
void gather(Wave& wave, int to, int from, SourceLane source_lane) {
  const u64 exec = wave.exec();
  if (exec == wave.all_lanes()) {
    wave.gather(to, from, source_lane);
    return;
  }
  Lanes values = copy_of(wave, from);
  for_each_lane(~exec & wave.all_lanes(), [&](int lane) { values[lane] = 0; });
  for_each_lane(exec, [&](int lane) { wave.at(to, lane) = values[source_lane(lane)]; });
}

// From gfx10 to gfx11, a permute in a wave of 64 stays within each half.
int permute_span(const Site& site) {
  const Generation generation = site.target.generation;
  return generation == Generation::kGfx9 || generation == Generation::kGfx12 ? site.lanes : kRowLanes;
}

template <bool kBackward>
OperationPtr permute(Assembly& a) {
  return make_operation([to = a.vector_register(0), address = a.vector_register(1),
                         from = a.vector_register(2),
                         offset = static_cast<u32>(a.take_number("offset").value_or(0)),
                         within = permute_span(a.site) - 1](Wave& wave) {
    const auto other = [&](int lane) {
      return (lane & ~within) | ((wave.at(address, lane) + offset) / 4 & within);
    };
    if constexpr (kBackward) {
      gather(wave, to, from, other);
    } else {
      Lanes values{};
      for_each_lane(wave.exec(), [&](int lane) { values[other(lane)] = wave.at(from, lane); });
      for_each_lane(wave.exec(), [&](int lane) { wave.at(to, lane) = values[lane]; });
    }
  });
}

// LLVM prints ds_swizzle's pattern as swizzle(MODE, arguments).
int swizzled_lane(const std::vector<std::string_view>& pattern, int lane) {
  const auto number = [&](size_t i) { return static_cast<int>(parse_integer(pattern.at(i)).value()); };
  const std::string_view mode = pattern[0];
  if (mode == "QUAD_PERM") return (lane & ~3) | number(1 + lane % 4);
  if (mode == "SWAP") return lane ^ number(1);
  if (mode == "REVERSE") return lane ^ (number(1) - 1);
  if (mode == "BROADCAST") return (lane & -number(1)) | number(2);
  if (mode != "BITMASK_PERM") fail("unknown swizzle {}", mode);
  for (int bit = 0; bit < 5; ++bit) {
    const char rule = pattern.at(1).at(5 - bit);  // in quotes, from the highest bit down
    if (rule == '0') lane &= ~(1 << bit);
    if (rule == '1') lane |= 1 << bit;
    if (rule == 'i') lane ^= 1 << bit;
  }
  return lane;
}

OperationPtr swizzle(Assembly& a) {
  std::string_view text = a.take("offset").value_or("swizzle(BROADCAST,32,0)");
  if (!strip_prefix(text, "swizzle(") || !strip_suffix(text, ")")) fail("unknown swizzle {}", text);
  const std::vector<std::string_view> pattern = split(text, ',');
  std::array<u8, kMaxLanes> source_lanes;
  for (int lane = 0; lane < kMaxLanes; ++lane) source_lanes[lane] = swizzled_lane(pattern, lane);
  return make_operation([to = a.vector_register(0), from = a.vector_register(1), source_lanes](Wave& wave) {
    gather(wave, to, from, [&](int lane) { return source_lanes[lane]; });
  });
}

// A nibble for each lane of a row picks a lane of that row or, with kOtherRow = 16, of its neighbour.
template <int kOtherRow>
OperationPtr permlane16(Assembly& a) {
  const u32 op_sel = a.take_bits("op_sel");
  return make_operation([to = a.vector_register(0), from = a.vector_register(1), low = uniform(a, 2),
                         high = uniform(a, 3), reads_inactive = (op_sel & 1) != 0,
                         zero_if_inactive = (op_sel & 2) != 0](Wave& wave) {
    const u64 selectors = u64{high.read(wave)} << 32 | low.read(wave);
    const u64 readable = reads_inactive ? wave.all_lanes() : wave.exec();
    const Lanes values = copy_of(wave, from);
    for_each_lane(wave.exec(), [&](int lane) {
      const int source = ((lane & ~15) ^ kOtherRow) | (selectors >> lane % 16 * 4 & 15);
      if (readable >> source & 1) {
        wave.at(to, lane) = values[source];
      } else if (zero_if_inactive) {
        wave.at(to, lane) = 0;
      }
    });
  });
}

// gfx950: the first register's odd groups of lanes trade places with the second's even groups.
template <int kGroup>
OperationPtr permlane_swap(Assembly& a) {
  a.take("fi");
  a.take("bound_ctrl");
  return make_operation([first = a.vector_register(0), second = a.vector_register(1)](Wave& wave) {
    if (wave.exec() != wave.all_lanes())
      fault(Status::kLaunchFailure, "is simulated only with all lanes active");
    for (int lane = 0; lane < wave.lanes; ++lane) {
      if (lane & kGroup) std::swap(wave.at(first, lane), wave.at(second, lane - kGroup));
    }
  });
}

// A source that may be a vector register.
auto lane_source(const Assembly& assembly, int index) {
  const Operand& operand = assembly.operand(index);
  const int reg = operand.kind == Operand::kVector ? operand.reg : -1;
  return [reg, shared = reg < 0 ? uniform(assembly, index) : Uniform()](Wave& wave, int lane) {
    return reg < 0 ? shared.read(wave) : wave.at(reg, lane);
  };
}

// Counts the bits of one half of a mask that stand for lower lanes.
template <int kShift>
OperationPtr count_lower_lanes(Assembly& a) {
  return make_operation(
      [to = a.vector_register(0), mask = lane_source(a, 1), base = lane_source(a, 2)](Wave& w) {
        for_each_lane(w.exec(), [&](int lane) {
          const u32 lower = ((u64{1} << lane) - 1) >> kShift;
          w.at(to, lane) = std::popcount(mask(w, lane) & lower) + base(w, lane);
        });
      });
}

OperationPtr swap_registers(Assembly& a) {
  const u32 mask = a.mnemonic.ends_with("b16") ? 0xffff : UINT32_MAX;
  return make_operation([first = a.vector_register(0), second = a.vector_register(1), mask,
                         first_shift = a.operand(0).high_half * 16,
                         second_shift = a.operand(1).high_half * 16](Wave& w) {
    for_each_lane(w.exec(), [&](int lane) {
      const u32 difference = (w.at(first, lane) >> first_shift ^ w.at(second, lane) >> second_shift) & mask;
      w.at(first, lane) ^= difference << first_shift;
      w.at(second, lane) ^= difference << second_shift;
    });
  });
}

// M0 is added to the number of the source or of the destination: an array in registers, indexed at run time.
template <bool kIndexesSource>
OperationPtr move_relative(Assembly& a) {
  return make_operation(
      [to = a.vector_register(0), from = a.operand(1).reg, source = lane_source(a, 1)](Wave& w) {
        const u32 index = w.scalars[kM0];
        if (index >= static_cast<u32>(kFirstAgpr - (kIndexesSource ? from : to))) {
          fault(Status::kIllegalAddress, "index {} is outside the registers", index);
        }
        for_each_lane(w.exec(), [&](int lane) {
          w.at(kIndexesSource ? to : to + index, lane) =
              kIndexesSource ? w.at(from + index, lane) : source(w, lane);
        });
      });
}

MnemonicTable<Decoder> make_table() {
  MnemonicTable<Decoder> table;
  table.add("v_readfirstlane_b32", [](Assembly& a) {
    return make_operation([to = a.scalar_destination(0), from = a.vector_register(1)](Wave& w) {
      w.scalars[to] = w.at(from, w.exec() ? std::countr_zero(w.exec()) : 0);
    });
  });
  table.add("v_readlane_b32", [](Assembly& a) {
    return make_operation([to = a.scalar_destination(0), from = a.vector_register(1), lane = uniform(a, 2)](
                              Wave& w) { w.scalars[to] = w.at(from, lane.read(w) & (w.lanes - 1)); });
  });
  table.add("v_writelane_b32", [](Assembly& a) {
    return make_operation([to = a.vector_register(0), value = uniform(a, 1), lane = uniform(a, 2)](Wave& w) {
      w.at(to, lane.read(w) & (w.lanes - 1)) = value.read(w);
    });
  });
  table.add("v_mbcnt_lo_u32_b32", count_lower_lanes<0>);
  table.add("v_mbcnt_hi_u32_b32", count_lower_lanes<32>);
  table.add("v_permlane16_b32", permlane16<0>);
  table.add("v_permlanex16_b32", permlane16<16>);
  table.add("v_permlane16_swap_b32", permlane_swap<16>);
  table.add("v_permlane32_swap_b32", permlane_swap<32>);
  table.add("v_swap_b32 v_swap_b16", swap_registers);
  table.add("v_movrels_b32", move_relative<true>);
  table.add("v_movreld_b32", move_relative<false>);
  table.add("ds_bpermute_b32", permute<true>);
  table.add("ds_permute_b32", permute<false>);
  table.add("ds_swizzle_b32", swizzle);
  return table;
}

}  // namespace

OperationPtr decode_cross_lane(Assembly& assembly) {
  static const MnemonicTable<Decoder> kTable = make_table();
  const Decoder* decoder = kTable.find(assembly.mnemonic);
  return decoder ? (*decoder)(assembly) : nullptr;
}

}  // namespace ruddle::hipsim
