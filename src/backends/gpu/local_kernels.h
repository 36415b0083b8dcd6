// Kernels that `ruddle build-kernels` compiled on this machine. A target's are one file,
// RUDDLE_HOME/kernels/SOURCE_HASH/TARGET.kernels, which a program with other source never uses.
#pragma once

#include <string>
#include <string_view>

#include "backends/gpu/kernel_archive.h"
#include "base/file.h"

namespace ruddle::gpu {

struct LocalKernels {
  std::string row;  // The capability table's row that shaped them.
  Archive images;   // A code object for each module.
};

// "gfx" and three or four hex digits, and so safe in a path or a flag.
bool is_amd_target(std::string_view name);

Path local_kernels_path(std::string_view target);

// The path's folder must exist.
void save_local_kernels(std::string_view target, const LocalKernels& kernels);

// Null if there are none, and also, after a warning, if the file is unfit. It is read once in a process.
const LocalKernels* find_local_kernels(std::string_view target);

}  // namespace ruddle::gpu
