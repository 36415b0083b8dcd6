#pragma once

#include <memory>
#include <string>

#include "backends/gpu/gpu.h"
#include "ops/backend.h"

namespace ruddle::gpu {

struct LoadSettings {
  std::string id;  // For messages.
  bool record_steps;
  ExpertHost* host;  // Null if the Program has no hosted experts.
  HostingPolicy policy;
};

// The Gpu, the Program and the host outlive the backend.
std::unique_ptr<StageBackend> load_on_gpu(Gpu& gpu, const Program& program, const StepLimits& limits,
                                          const LoadSettings& settings);

}  // namespace ruddle::gpu
