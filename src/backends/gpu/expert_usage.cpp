#include "backends/gpu/expert_usage.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace ruddle::gpu {
namespace {

// Long enough to tell a favourite from luck, and short enough to follow a change of topic.
constexpr float kHalfLifeTokens = 256;
// Keeps the counts clear of denormal numbers.
constexpr float kForgotten = 1e-3F;

}  // namespace

ExpertUsage::ExpertUsage(int experts, int slots)
    : uses_(experts), slot_of_(experts, kNoSlot), expert_in_(slots) {
  std::iota(slot_of_.begin(), slot_of_.begin() + slots, 0);
  std::iota(expert_in_.begin(), expert_in_.end(), 0);
}

void ExpertUsage::age(int tokens) {
  const float kept = std::exp2(static_cast<float>(-tokens) / kHalfLifeTokens);
  for (float& uses : uses_) uses = uses < kForgotten ? 0 : uses * kept;
}

std::optional<ExpertUsage::Swap> ExpertUsage::best_swap(float margin) const {
  int busiest = -1, idlest = -1;
  for (int expert = 0; expert < std::ssize(uses_); ++expert) {
    if (slot_of_[expert] == kNoSlot) {
      if (busiest < 0 || uses_[expert] > uses_[busiest]) busiest = expert;
    } else if (idlest < 0 || uses_[expert] < uses_[idlest]) {
      idlest = expert;
    }
  }
  if (busiest < 0 || idlest < 0) return std::nullopt;
  const float gain = uses_[busiest] - uses_[idlest];
  // Counts of chance events vary by their square root.
  if (gain <= margin * std::sqrt(uses_[busiest] + uses_[idlest])) return std::nullopt;
  return Swap{busiest, slot_of_[idlest], gain};
}

void ExpertUsage::apply(const Swap& swap) {
  slot_of_[expert_in_[swap.slot]] = kNoSlot;
  slot_of_[swap.expert] = swap.slot;
  expert_in_[swap.slot] = swap.expert;
}

}  // namespace ruddle::gpu
