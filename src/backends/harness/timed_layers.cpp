#include "backends/harness/timed_layers.h"

#include <algorithm>

#include "backends/harness/comparison.h"
#include "backends/harness/stopwatch.h"

namespace ruddle::harness {
namespace {

using enum WeightType;

// Of each layer's V and down.
constexpr WeightType kMixedTypes[] = {kQ4_K, kQ6_K};

}  // namespace

TimedLayers::TimedLayers(int width) {
  const int kv_width = width / 4, hidden_width = round_up(width * 7 / 2, 256);
  const BufferId state = program_.add_buffer("state", width);
  const BufferId qkv = program_.add_buffer("qkv", width + 2 * kv_width);
  const BufferId hidden = program_.add_buffer("hidden", hidden_width);
  const BufferId residual = program_.add_buffer("residual", width);
  const Weight square = random_.matrix(kQ4_K, width, width),
               wide = random_.matrix(kQ4_K, hidden_width, width);
  const RmsNorm norm = random_.norm(width);
  for (const WeightType mixed : kMixedTypes) {
    program_.ops.push_back({Project{state,
                                    norm,
                                    {{random_.copy_of(square)},
                                     {random_.matrix(kQ4_K, kv_width, width)},
                                     {random_.matrix(mixed, kv_width, width)}},
                                    qkv}});
    program_.ops.push_back({Project{state, std::nullopt, {{random_.copy_of(square)}}, residual, true}});
    program_.ops.push_back({GatedProject{state, norm, random_.copy_of(wide), random_.copy_of(wide), hidden}});
    program_.ops.push_back(
        {Project{hidden, std::nullopt, {{random_.matrix(mixed, width, hidden_width)}}, residual, true}});
  }
}

std::vector<double> TimedLayers::measure(Device& device, std::span<const int> step_sizes) {
  if (step_sizes.empty()) return {};
  const auto backend = device.load(program_, plain_limits(std::ranges::max(step_sizes)));
  std::vector<double> seconds;
  for (const int rows : step_sizes) {
    const std::vector<float> input = random_.normals(static_cast<size_t>(rows) * program_.buffers[0].width);
    seconds.push_back(seconds_per_step(*backend, plain_step(rows), input) / std::size(kMixedTypes));
  }
  return seconds;
}

}  // namespace ruddle::harness
