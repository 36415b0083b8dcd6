// The compiled kernels that this binary carries.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace ruddle::gpu {

struct EmbeddedImage {
  std::string_view target;
  std::string_view module;
  std::span<const unsigned char> compressed;
};

// Defined in a source file that the build generates.
std::span<const EmbeddedImage> embedded_images();

// The built target whose kernels run on a card of `card_target`: its own for AMD, and for NVIDIA the
// newest that isn't newer than the card.
std::optional<std::string> kernel_target_for(std::string_view card_target);

// An AMD code object, or PTX text with its terminating zero.
std::vector<std::byte> kernel_image(std::string_view target, std::string_view module);

}  // namespace ruddle::gpu
