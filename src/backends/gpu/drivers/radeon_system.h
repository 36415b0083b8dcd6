// What the system says about AMD GPUs, whether or not a runtime is installed.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/system_memory.h"

namespace ruddle::gpu {

struct SystemGpu {
  std::string pci_address;    // "0000:03:00.0"
  std::string kernel_driver;  // "amdgpu", "vfio-pci", or empty for none.
  std::string target;         // The silicon's own. Empty unless the compute driver, KFD, lists the card.
  std::string render_node;    // "/dev/dri/renderD128", or empty for none.
  uint64_t vram_bytes = 0;    // For an APU, the RAM that the firmware sets aside.
  uint64_t gtt_bytes = 0;     // The most host RAM that it may map.
};

// From os-release.
struct Distribution {
  std::string name;              // "Ubuntu 24.04.1 LTS"
  std::vector<std::string> ids;  // Its own, then those that it derives from.
  int major_version = 0;
};

struct RadeonSystem {
  std::string root;             // What stands for "/": empty, or RUDDLE_SYSTEM_ROOT.
  std::vector<SystemGpu> gpus;  // By PCI address. The visibility variables hide none of them.
  Distribution distribution;
  std::string kernel;  // "Linux 6.8.0", with amdgpu's version if that was installed apart.
  SystemMemory memory;

  // Null if there is none.
  const SystemGpu* gpu_at(std::string_view pci_address) const;
};

RadeonSystem read_radeon_system();

// "gfx90a" for 9, 0 and 10.
std::string amd_target(uint64_t major, uint64_t minor, uint64_t stepping);

// HIP's own flag is false for most APUs before HIP 6.
bool is_apu_target(std::string_view target);

struct SharedMemory {
  uint64_t total_bytes = 0;
  uint64_t free_bytes = 0;
};

// What an APU can take of the RAM that the CPU uses too. Empty if it allocates from its carve-out instead,
// which the host's figures leave out.
std::optional<SharedMemory> apu_share_of_ram(const SystemGpu& gpu, uint64_t reported_bytes,
                                             const SystemMemory& host);

}  // namespace ruddle::gpu
