#include "backends/gpu/drivers/radeon_system.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "base/units.h"

namespace ruddle::gpu {

const SystemGpu* RadeonSystem::gpu_at(std::string_view pci_address) const {
  const std::string first_function = fmt::format("{}.0", pci_address.substr(0, pci_address.rfind('.')));
  auto gpu = std::ranges::find(gpus, pci_address, &SystemGpu::pci_address);
  if (gpu == gpus.end()) gpu = std::ranges::find(gpus, first_function, &SystemGpu::pci_address);
  return gpu == gpus.end() ? nullptr : &*gpu;
}

std::string amd_target(uint64_t major, uint64_t minor, uint64_t stepping) {
  return fmt::format("gfx{}{:x}{:x}", major, minor, stepping);
}

bool is_apu_target(std::string_view target) {
  constexpr std::array<std::string_view, 8> kApus = {"gfx902",  "gfx909",  "gfx90c",  "gfx1013",
                                                     "gfx1033", "gfx1035", "gfx1036", "gfx1103"};
  return std::ranges::find(kApus, target) != kApus.end() || target.starts_with("gfx115");
}

std::optional<SharedMemory> apu_share_of_ram(const SystemGpu& gpu, uint64_t reported_bytes,
                                             const SystemMemory& host) {
  // amdgpu allocates from the larger of the two pools, never from both. Older kernels always take the
  // carve-out, and the runtime then reports no more than that.
  if (gpu.vram_bytes >= gpu.gtt_bytes || reported_bytes <= gpu.vram_bytes) return std::nullopt;
  const uint64_t total = std::min({reported_bytes, gpu.gtt_bytes, host.total_bytes});
  // What the GPU takes can't be paged out, so the system needs some left to live on.
  const uint64_t reserve = std::min(2 * kGiB, host.total_bytes / 8);
  return SharedMemory{total, std::min(total, host.available_bytes - std::min(host.available_bytes, reserve))};
}

}  // namespace ruddle::gpu
