#pragma once

#include <memory>

#include "backends/cpu/kernels.h"
#include "ops/backend.h"
#include "ops/expert_host.h"

namespace ruddle::cpu {

// As the functions of the same purpose in cpu_device.h.
std::unique_ptr<ExpertHost> host_experts(Program& program, const StepLimits& limits, const Kernels& kernels,
                                         int threads);
Footprint hosted_experts_footprint(const Program& program, const StepLimits& limits, int threads);

}  // namespace ruddle::cpu
