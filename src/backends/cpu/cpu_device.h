#pragma once

#include <memory>
#include <string>
#include <vector>

#include "ops/backend.h"
#include "ops/expert_host.h"

namespace ruddle {

struct CpuOptions {
  int threads = 0;  // 0 takes default_thread_count().
  // One of cpu_instruction_sets(). If empty, RUDDLE_CPU_ISA decides, or else the fastest is taken.
  std::string instruction_set;
};

// The kernels that this machine can run, the fastest first: "amx", "avx512-vnni", "avx2", "portable".
std::vector<std::string> cpu_instruction_sets();

std::unique_ptr<Device> open_cpu_device(const CpuOptions& options = {});

// Serves the program's hosted experts. It may move their weights to memory of its own, and then points the
// program's at that, so they are valid only while the host lives.
std::unique_ptr<ExpertHost> open_expert_host(Program& program, const StepLimits& limits,
                                             const CpuOptions& options = {});
// What that takes of host memory. Touches no weight.
Footprint expert_host_footprint(const Program& program, const StepLimits& limits,
                                const CpuOptions& options = {});

}  // namespace ruddle
