#pragma once

#include "backends/gpu/device_program.h"
#include "backends/gpu/gpu.h"

namespace ruddle::gpu {

void launch_repack(Gpu& gpu, const RepackArguments& arguments, int matrices = 1);

// Copies a laid-out Program's weights to the card, which packs them as they arrive. Returns when done.
void upload_weights(Gpu& gpu, const DeviceProgram& program);

}  // namespace ruddle::gpu
