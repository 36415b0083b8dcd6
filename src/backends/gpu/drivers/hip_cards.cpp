// AMD cards: what the HIP runtime lists, joined by PCI address with what the system knows.
#include "backends/gpu/drivers/card.h"
#include "backends/gpu/drivers/hip_api.h"
#include "backends/gpu/drivers/hip_search.h"
#include "backends/gpu/drivers/hip_variables.h"
#include "backends/gpu/drivers/radeon_diagnosis.h"
#include "backends/gpu/drivers/radeon_system.h"
#include "base/error.h"

namespace ruddle::gpu {
namespace {

// A process keeps the first runtime that it opens, so it searches once.
const HipSearch& search_once(const RadeonSystem& system) {
  static const HipSearch kSearch = [&] {
    prepare_hip_variables();
    return search_for_hip(system);
  }();
  return kSearch;
}

// The silicon's target, whatever an override makes it report.
std::string own_target(const HipDevice& device, const SystemGpu* gpu, const HipSearch& search) {
  if (gpu != nullptr && !gpu->target.empty()) return gpu->target;
  const auto plain = search.own_targets.find(device.pci_address);
  return plain != search.own_targets.end() ? plain->second : device.target.base;
}

Card describe_card(const HipDevice& device, int index, const RadeonSystem& system, const HipSearch& search) {
  const SystemGpu* gpu = system.gpu_at(device.pci_address);
  const std::string silicon = own_target(device, gpu, search);
  Card card = {.info = {.kind = DeviceInfo::Kind::kGpu,
                        .id = fmt::format("hip:{}", index),
                        .name = device.name.empty() ? "AMD GPU" : device.name,
                        .target = device.target.base,
                        .memory_bytes = device.memory_bytes,
                        .free_bytes = device.memory_bytes},
               .compute_units = device.multiprocessors,
               .integrated = device.integrated || is_apu_target(silicon),
               .pci_address = device.pci_address,
               .obstacle = override_obstacle(silicon, device.target.base)};
  if (!card.integrated || gpu == nullptr) return card;
  if (const auto share = apu_share_of_ram(*gpu, device.memory_bytes, system.memory)) {
    card.info.shares_host_memory = true;
    card.info.memory_bytes = share->total_bytes;
    card.info.free_bytes = share->free_bytes;
  } else if (gpu->vram_bytes != 0) {
    card.info.memory_bytes = card.info.free_bytes = std::min<uint64_t>(device.memory_bytes, gpu->vram_bytes);
  }
  return card;
}

std::unique_ptr<Driver> open_card(const HipApi& hip, const std::string& id, int index) {
  return open_runtime_driver({
      .id = id,
      .calls = hip.calls,
      .describe = [hip](int status) { return hip.describe(status); },
      .select = [hip, index] { return hip.set_device(index); },
      .index = index,
      .can_reach = hip.can_reach,
      .enable_peer = [hip](const RuntimeCard& peer) { return hip.enable_peer(peer.index, 0); },
      .copy_from =
          [hip, index](void* to, const RuntimeCard& peer, const void* from, size_t bytes, Stream* stream) {
            return hip.copy_between(to, index, from, peer.index, bytes, stream);
          },
  });
}

std::vector<Card> list_cards(const RadeonSystem& system, const HipSearch& search) {
  if (!search.library) return {};
  const HipApi hip(*search.library);
  std::vector<Card> cards;
  for (const HipDevice& device : hip.devices()) {
    const int index = static_cast<int>(cards.size());
    Card card = describe_card(device, index, system, search);
    card.driver = fmt::format("HIP {} on {}", format_hip_version(hip.version()), system.kernel);
    card.open = [hip, index, id = card.info.id] { return open_card(hip, id, index); };
    cards.push_back(std::move(card));
  }
  return cards;
}

}  // namespace

CardSearch find_hip_cards() {
  const RadeonSystem system = read_radeon_system();
  const HipSearch& search = search_once(system);
  try {
    std::vector<Card> cards = list_cards(system, search);
    Findings findings = diagnose_radeons(system, search, cards);
    return {std::move(cards), std::move(findings)};
  } catch (const Error& error) {
    const std::string problem =
        fmt::format("the HIP runtime stopped working ({}); restart the machine", error.what());
    return {.findings = {.problems = {problem}, .runtimes = search.attempts}};
  }
}

}  // namespace ruddle::gpu
