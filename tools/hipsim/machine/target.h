#pragma once

#include <cstdint>
#include <string_view>

namespace ruddle::hipsim {

enum class Generation { kGfx9, kGfx10, kGfx11, kGfx12 };

// What the simulator needs to know of an instruction set. It is kept apart from the engine's own table,
// so that a mistake there can't hide here.
struct Target {
  std::string_view name;
  uint32_t elf_machine;  // EF_AMDGPU_MACH
  Generation generation;
  int compute_units;  // of a typical card
  bool integrated = false;

  int wave_size() const { return generation == Generation::kGfx9 ? 64 : 32; }
  // An L2 cache for each die, which a release must write back.
  bool has_split_l2() const { return name == "gfx942" || name == "gfx950"; }
  bool packs_thread_ids() const {
    return generation >= Generation::kGfx11 || name == "gfx90a" || has_split_l2();
  }
};

// Both return null for a target that the simulator can't run.
const Target* find_target(std::string_view name);
const Target* find_target(uint32_t elf_machine);

}  // namespace ruddle::hipsim
