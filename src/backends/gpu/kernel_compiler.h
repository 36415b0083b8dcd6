// Compiles the embedded kernel source on the user's machine, for an AMD target that the build left out.
#pragma once

#include <optional>
#include <string>

#include "base/file.h"

namespace ruddle::gpu {

struct KernelBuild {
  std::string target;
  std::string row;               // The capability table's row to shape the kernels by.
  std::optional<Path> compiler;  // Otherwise the first one installed that knows the target.
};

// The target's own row, or else the first of its generation, which asks least of a card.
std::optional<std::string> default_row_for(const std::string& target);

// Returns the file that now holds the kernels. A failure leaves any earlier one as it was.
Path build_local_kernels(const KernelBuild& build);

}  // namespace ruddle::gpu
