// Which of a layer's experts deserve a place in the card's cache.
#pragma once

#include <optional>
#include <vector>

namespace ruddle::gpu {

class ExpertUsage {
 public:
  static constexpr int kNoSlot = -1;

  struct Swap {
    int expert;  // Comes in,
    int slot;    // where another is now.
    float gain;  // In recent uses.
  };

  // Slot i starts out with expert i.
  ExpertUsage(int experts, int slots);

  int slot_of(int expert) const { return slot_of_[expert]; }

  // Older uses count for less with each token.
  void age(int tokens);
  void count_use(int expert) { ++uses_[expert]; }

  // The busiest expert outside the cache for the idlest inside, if it leads by more than `margin` standard
  // deviations of chance. Without a margin, even routing would keep the link busy for no gain.
  std::optional<Swap> best_swap(float margin) const;
  void apply(const Swap& swap);

 private:
  std::vector<float> uses_;
  std::vector<int> slot_of_;
  std::vector<int> expert_in_;
};

}  // namespace ruddle::gpu
