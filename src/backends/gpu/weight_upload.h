#pragma once

#include "backends/gpu/device_program.h"
#include "backends/gpu/gpu.h"

namespace ruddle::gpu {

// Copies a laid-out Program's weights to the card, which packs them as they arrive. Returns when done.
void upload_weights(Gpu& gpu, const DeviceProgram& program);

}  // namespace ruddle::gpu
