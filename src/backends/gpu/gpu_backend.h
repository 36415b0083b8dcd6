#pragma once

#include <memory>

#include "backends/gpu/gpu.h"
#include "ops/backend.h"

namespace ruddle::gpu {

// The Gpu and the Program outlive the backend.
std::unique_ptr<Backend> load_on_gpu(Gpu& gpu, const Program& program, const StepLimits& limits,
                                     Operands operands, bool record_steps);

}  // namespace ruddle::gpu
