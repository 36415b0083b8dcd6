// A Plan's placement, in numbers and words.
#pragma once

#include <string>
#include <vector>

#include "placement/plan.h"

namespace ruddle {

struct PlacementSummary {
  std::vector<std::vector<int>> layers;  // For each device, those whose attention it has.
  int gpu_layers = 0;
  std::vector<int> hosted_layers;
  int hosted_experts = 0;
  int cached_experts = 0;

  PlacementSummary(const Program& program, const Plan& plan);

  double cached_share() const { return hosted_experts > 0 ? 1.0 * cached_experts / hosted_experts : 0; }
  // "the experts of layers 3-60 stay in RAM, and the GPU caches 12% of them". Empty if none are hosted.
  std::string describe_experts() const;
};

// "0-3, 7"
std::string format_ranges(const std::vector<int>& rising);

}  // namespace ruddle
