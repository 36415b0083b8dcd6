#include "isa/vector_instruction.h"

namespace ruddle::hipsim {
namespace {

constexpr int kNone = -1;

struct Control {
  std::string_view name;
  int (*source_lane)(int lane, int n);
};

constexpr int in_row(int lane, int position) {
  return position < 0 || position > 15 ? kNone : (lane & ~15) + position;
}

constexpr Control kControls[] = {
    {"row_shl", [](int lane, int n) { return in_row(lane, lane % 16 + n); }},
    {"row_shr", [](int lane, int n) { return in_row(lane, lane % 16 - n); }},
    {"row_ror", [](int lane, int n) { return in_row(lane, (lane - n) & 15); }},
    {"row_share", [](int lane, int n) { return in_row(lane, n); }},
    {"row_newbcast", [](int lane, int n) { return in_row(lane, n); }},
    {"row_xmask", [](int lane, int n) { return lane ^ n; }},
    {"row_mirror", [](int lane, int) { return lane ^ 15; }},
    {"row_half_mirror", [](int lane, int) { return lane ^ 7; }},
    {"row_bcast", [](int lane, int n) { return lane <= n ? kNone : (lane & ~n) - 1; }},
    {"wave_shl", [](int lane, int) { return lane == kMaxLanes - 1 ? kNone : lane + 1; }},
    {"wave_shr", [](int lane, int) { return lane - 1; }},
    {"wave_rol", [](int lane, int) { return (lane + 1) % kMaxLanes; }},
    {"wave_ror", [](int lane, int) { return (lane + kMaxLanes - 1) % kMaxLanes; }},
};

bool take_lane_pattern(Assembly& assembly, Dpp& dpp) {
  for (const std::string_view name : {"quad_perm", "dpp8"}) {
    const auto group = assembly.take_list(name);
    if (!group) continue;
    const int size = group->size();
    for (int lane = 0; lane < kMaxLanes; ++lane)
      dpp.source_lane[lane] = lane / size * size + (*group)[lane % size];
    dpp.zero_if_missing = name == "dpp8";
    return true;
  }
  for (const Control& control : kControls) {
    const auto value = assembly.take(control.name);
    if (!value) continue;
    const int n = parse_integer(*value).value_or(0);
    for (int lane = 0; lane < kMaxLanes; ++lane) dpp.source_lane[lane] = control.source_lane(lane, n);
    return true;
  }
  return false;
}

}  // namespace

std::optional<Dpp> take_dpp(Assembly& assembly) {
  Dpp dpp{};
  if (!take_lane_pattern(assembly, dpp)) return std::nullopt;
  const i64 rows = assembly.take_number("row_mask").value_or(15);
  const i64 banks = assembly.take_number("bank_mask").value_or(15);
  for (int lane = 0; lane < kMaxLanes; ++lane) {
    dpp.enabled_lanes |= static_cast<u64>(rows >> lane / 16 & banks >> lane / 4 % 4 & 1) << lane;
    if (dpp.source_lane[lane] != kNone) continue;
    dpp.sourceless_lanes |= u64{1} << lane;
    dpp.source_lane[lane] = 0;
  }
  dpp.zero_if_missing |= assembly.take_flag("bound_ctrl");
  dpp.reads_inactive = assembly.take_flag("fi");
  return dpp;
}

u64 gather_dpp(const Dpp& dpp, Wave& wave, int reg, int words) {
  u64 missing = dpp.sourceless_lanes & wave.all_lanes();
  if (const u64 exec = wave.exec(); !dpp.reads_inactive && exec != wave.all_lanes()) {
    for_each_lane(exec, [&](int lane) { missing |= (~exec >> dpp.source_lane[lane] & 1) << lane; });
  }
  for (int word = 0; word < words; ++word) {
    wave.gather(kDppSpare + word, reg + word, [&](int lane) { return dpp.source_lane[lane]; });
    for_each_lane(missing, [&](int lane) { wave.at(kDppSpare + word, lane) = 0; });
  }
  return wave.exec() & dpp.enabled_lanes & (dpp.zero_if_missing ? ~u64{0} : ~missing);
}

}  // namespace ruddle::hipsim
