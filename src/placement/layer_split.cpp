#include "placement/layer_split.h"

#include <algorithm>
#include <numeric>

namespace ruddle {
namespace {

// Fills each GPU in turn up to `fullness` of its room. Stops short if the layers don't fit.
std::vector<int> fill(std::span<const uint64_t> layer_bytes, std::span<const uint64_t> room_bytes,
                      double fullness) {
  std::vector<int> gpus;
  for (int gpu = 0; gpu < std::ssize(room_bytes); ++gpu) {
    double left = fullness * static_cast<double>(std::max<uint64_t>(room_bytes[gpu], 1));
    while (gpus.size() < layer_bytes.size() && (left -= static_cast<double>(layer_bytes[gpus.size()])) >= 0)
      gpus.push_back(gpu);
  }
  return gpus;
}

}  // namespace

std::vector<int> split_by_count(int layers, std::span<const double> proportions) {
  std::vector<double> ends(proportions.size());
  std::partial_sum(proportions.begin(), proportions.end(), ends.begin());
  std::vector<int> gpus(layers);
  for (int layer = 0; layer < layers; ++layer) {
    const double middle = (layer + 0.5) / layers * ends.back();
    gpus[layer] = static_cast<int>(std::ranges::upper_bound(ends, middle) - ends.begin());
  }
  return gpus;
}

std::vector<int> split_by_memory(std::span<const uint64_t> layer_bytes,
                                 std::span<const uint64_t> room_bytes) {
  double low = 0, high = 1.0 + std::accumulate(layer_bytes.begin(), layer_bytes.end(), 0.0);
  for (int round = 0; round < 100; ++round) {
    const double middle = (low + high) / 2;
    (fill(layer_bytes, room_bytes, middle).size() == layer_bytes.size() ? high : low) = middle;
  }
  return fill(layer_bytes, room_bytes, high);
}

}  // namespace ruddle
