#include "backends/harness/stopwatch.h"

#include <algorithm>
#include <limits>

#include "base/elapsed.h"
#include "base/units.h"

namespace ruddle::harness {

constexpr uint64_t kStreamedBytes = 400 * kMiB;

int copies_for(uint64_t bytes) { return std::clamp<int>(ceil_div(kStreamedBytes, bytes), 2, kMostCopies); }

double seconds_per_step(Backend& backend, const Step& step, std::span<const float> input) {
  constexpr int kMostRuns = 20;
  constexpr double kEnoughSeconds = 0.3;
  double best = std::numeric_limits<double>::infinity();
  double total = 0;
  for (int run = 0; run <= kMostRuns && total < kEnoughSeconds; ++run) {
    backend.write_buffer(0, input);
    const double seconds = seconds_to([&] { backend.run(step); });
    if (run == 0) continue;
    best = std::min(best, seconds);
    total += seconds;
  }
  return best;
}

}  // namespace ruddle::harness
