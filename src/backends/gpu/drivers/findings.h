#pragma once

#include <string>
#include <vector>

namespace ruddle::gpu {

struct RuntimeAttempt {
  std::string path;
  std::string outcome;
  bool used = false;
};

// What a search for cards learned beside the cards.
struct Findings {
  // Signs of a GPU that can't be reached, each with its remedy. Empty on a machine without one.
  std::vector<std::string> problems;
  // The same for GPUs that nobody misses while a discrete card works, such as a processor's own.
  std::vector<std::string> minor_problems;
  std::vector<RuntimeAttempt> runtimes;  // In the order tried.
};

}  // namespace ruddle::gpu
