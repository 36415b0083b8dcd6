#pragma once

#include "backends/gpu/device_program.h"
#include "backends/gpu/gpu.h"

namespace ruddle::gpu {

// Launches the kernel that picks each token's experts.
class Router {
 public:
  // Loads it only if the program routes.
  Router(Gpu& gpu, const DeviceProgram& program);

  void launch(RouteArguments arguments, int tokens) const;

 private:
  Gpu& gpu_;
  const DeviceProgram& program_;
  Kernel* route_ = nullptr;
};

}  // namespace ruddle::gpu
