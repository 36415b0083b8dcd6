#pragma once

#include <chrono>

namespace ruddle {

// Does the work, and returns how long it took.
template <class Work>
double seconds_to(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace ruddle
