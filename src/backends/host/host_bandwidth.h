#pragma once

#include <cstddef>
#include <cstdint>

#include "base/thread_pool.h"

namespace ruddle {

// Adds up `count` words, a multiple of 4,096.
using SumWords = uint64_t (*)(const uint64_t* words, size_t count);

// Bytes a second in the best of a few passes of the pool over a buffer far larger than the caches.
double measure_host_bandwidth(ThreadPool& pool, SumWords sum_words);

}  // namespace ruddle
