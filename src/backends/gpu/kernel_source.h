// The kernels' source, and the way that the build compiles it for AMD.
#pragma once

#include <string>
#include <vector>

#include "backends/gpu/kernel_archive.h"

namespace ruddle::gpu {

struct KernelSource {
  struct Module {
    std::string name;
    std::string file;        // Its path in `files`.
    std::string definition;  // MACRO=value
  };

  Archive files;  // By their paths from the include folder.
  std::vector<Module> modules;
  std::vector<std::string> flags;  // All but those that name the target and the include folder.
  std::string hash;                // Of all the above.
};

const KernelSource& kernel_source();

}  // namespace ruddle::gpu
