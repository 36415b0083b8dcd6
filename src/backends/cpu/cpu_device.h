#pragma once

#include <memory>
#include <string>
#include <vector>

#include "ops/backend.h"

namespace ruddle {

struct CpuOptions {
  int threads = 0;  // 0 takes default_thread_count().
  // One of cpu_instruction_sets(). If empty, RUDDLE_CPU_ISA decides, or else the fastest is taken.
  std::string instruction_set;
};

// The kernels that this machine can run, the fastest first: "avx512-vnni", "avx2", "portable".
std::vector<std::string> cpu_instruction_sets();

std::unique_ptr<Device> open_cpu_device(const CpuOptions& options = {});

}  // namespace ruddle
