#pragma once

#include <span>
#include <vector>

#include "backends/harness/random_data.h"
#include "ops/backend.h"

namespace ruddle::harness {

// The projections of two layers in Llama's proportions at Q4_K_M. At a width of 4,096 they take 260 MB, which
// is more than any card caches.
class TimedLayers {
 public:
  explicit TimedLayers(int width);

  // For a step of each size, the seconds that one layer takes.
  std::vector<double> measure(Device& device, std::span<const int> step_sizes);

 private:
  RandomData random_{1};
  Program program_;
};

}  // namespace ruddle::harness
