#include "backends/gpu/kernel_images.h"

#include <zstd.h>

#include <algorithm>
#include <charconv>

#include "backends/gpu/gpu_devices.h"
#include "base/error.h"

namespace ruddle::gpu {
namespace {

// 80 for "sm_80", and 0 for anything that isn't an NVIDIA target.
int nvidia_generation(std::string_view target) {
  int generation = 0;
  if (target.starts_with("sm_"))
    std::from_chars(target.data() + 3, target.data() + target.size(), generation);
  return generation;
}

}  // namespace

std::vector<std::string> built_targets() {
  std::vector<std::string> targets;
  for (const EmbeddedImage& image : embedded_images()) {
    if (std::ranges::find(targets, image.target) == targets.end()) targets.emplace_back(image.target);
  }
  return targets;
}

std::optional<std::string> kernel_target_for(std::string_view card_target) {
  std::optional<std::string> best;
  for (const std::string& target : built_targets()) {
    if (target == card_target) return target;
    const int generation = nvidia_generation(target);
    if (generation > nvidia_generation(best.value_or("")) && generation <= nvidia_generation(card_target))
      best = target;
  }
  return best;
}

std::vector<std::byte> kernel_image(std::string_view target, std::string_view module) {
  const auto images = embedded_images();
  const auto image = std::ranges::find_if(
      images, [&](const EmbeddedImage& entry) { return entry.target == target && entry.module == module; });
  RUDDLE_INVARIANT(image != images.end());
  const auto compressed = image->compressed;
  const size_t size = ZSTD_getFrameContentSize(compressed.data(), compressed.size());
  RUDDLE_INVARIANT(size < ZSTD_CONTENTSIZE_ERROR);
  std::vector<std::byte> bytes(size + (nvidia_generation(target) > 0 ? 1 : 0));
  if (ZSTD_decompress(bytes.data(), size, compressed.data(), compressed.size()) != size) {
    fail("the {} kernels for {} in this program are damaged; install Ruddle again", module, target);
  }
  return bytes;
}

}  // namespace ruddle::gpu
