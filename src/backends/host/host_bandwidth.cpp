#include "backends/host/host_bandwidth.h"

#include <algorithm>

#include "base/elapsed.h"
#include "base/error.h"
#include "base/system_memory.h"
#include "base/units.h"

namespace ruddle {

double measure_host_bandwidth(ThreadPool& pool, SumWords sum_words) {
  constexpr int kPasses = 5;
  constexpr size_t kChunkWords = kMiB / sizeof(uint64_t);
  // More cores come with more cache.
  const uint64_t wanted = std::max(512 * kMiB, 32 * kMiB * pool.size());
  const int chunks = static_cast<int>(std::clamp(system_memory().available_bytes / 2, kMiB, wanted) / kMiB);
  const ReservedMemory memory(chunks * kMiB, ReservedMemory::Pages::kHuge);
  auto* words = reinterpret_cast<uint64_t*>(memory.data());
  pool.for_each(chunks, [&](int chunk, int) { std::fill_n(words + chunk * kChunkWords, kChunkWords, 1); });

  double best = 0;
  for (int pass = 0; pass < kPasses; ++pass) {
    const double seconds = seconds_to([&] {
      pool.for_each(chunks, [&](int chunk, int) {
        const uint64_t sum = sum_words(words + chunk * kChunkWords, kChunkWords);
        RUDDLE_INVARIANT(sum == kChunkWords);
      });
    });
    best = std::max(best, static_cast<double>(chunks * kMiB) / seconds);
  }
  return best;
}

}  // namespace ruddle
