// Checks and times each of a card's ways to multiply, and picks the fastest that is right.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "backends/gpu/gpu_devices.h"
#include "backends/gpu/tuning.h"

namespace ruddle {

struct TuningTrials {
  struct Trial {
    gpu::Product product;
    std::optional<std::string> failure;  // If so, it wasn't timed.
    std::map<int, double> seconds;       // For a layer, by the step's tokens.
  };

  std::vector<Trial> products;
  std::map<int, double> one_token_seconds;  // By Tuning::matvec_blocks.
};

// Each of `step_sizes` is 1 or among gpu::kStepSizes. `width` is that of the layers to time.
TuningTrials try_products(const gpu::GpuCandidate& card, const std::vector<int>& step_sizes, int width);

// Changes `tuning` where another choice is clearly faster, or its own is wrong. Fails if none is right.
gpu::Tuning pick_winners(const TuningTrials& trials, gpu::Tuning tuning);

}  // namespace ruddle
