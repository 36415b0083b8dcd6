// What the build puts into the binary, each piece compressed. A generated source file defines these.
#pragma once

#include <span>
#include <string_view>

namespace ruddle::gpu {

struct EmbeddedImage {
  std::string_view target;
  std::string_view module;
  std::span<const unsigned char> compressed;  // As compiled for the target's `object` in the table.
};

std::span<const EmbeddedImage> embedded_images();

// The archive that cmake/PackKernelSource.cmake writes.
std::span<const unsigned char> embedded_source();

}  // namespace ruddle::gpu
