#pragma once

#include <cstdint>
#include <vector>

#include "machine/device_memory.h"
#include "machine/kernel.h"

namespace ruddle::hipsim {

inline constexpr uint32_t kMaxThreadsPerBlock = 1024;
inline constexpr uint32_t kMaxGridHeight = 65535;  // and depth

struct Launch {
  Kernel* kernel;
  uint32_t grid[3];  // in blocks
  uint32_t block[3];
  uint32_t dynamic_lds_bytes;
  std::vector<uint8_t> arguments;  // the kernel's own, laid out as its metadata says
};

struct LaunchSettings {
  int device;
  uint64_t seed;          // for the order of blocks and waves
  uint64_t branch_limit;  // for one wave; it stands in for the driver's watchdog
  bool count_bank_conflicts;
  bool computes_wrongly;
};

// Faults if the launch is beyond the limits of the card or of the kernel.
void check_limits(const Launch& launch);

// Runs every block. A fault's message names the kernel, the instruction, the block, the wave and the lane.
void run_launch(const Launch& launch, AddressSpace& memory, const LaunchSettings& settings);

}  // namespace ruddle::hipsim
