#include "backends/gpu/kernel_images.h"

#include <algorithm>
#include <charconv>

#include "backends/gpu/embedded_kernels.h"
#include "backends/gpu/gpu_devices.h"
#include "backends/gpu/kernel_source.h"
#include "backends/gpu/local_kernels.h"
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

// A code object names its target twice: in its header's flags, and in its metadata note.
void rename_code_object(std::string& image, const Target& target) {
  constexpr size_t kElfFlagsOffset = 48;
  const std::string prefix = "amdgcn-amd-amdhsa--";
  const std::string compiled_as = prefix + target.object, wanted = prefix + target.name;
  const size_t place = image.find(compiled_as);
  RUDDLE_INVARIANT(place != std::string::npos && wanted.size() == compiled_as.size());
  image.replace(place, wanted.size(), wanted);
  image[kElfFlagsOffset] = static_cast<char>(target.elf_machine);
}

std::string built_in_image(std::string_view target, std::string_view module) {
  const auto images = embedded_images();
  const auto entry = std::ranges::find_if(
      images, [&](const EmbeddedImage& image) { return image.target == target && image.module == module; });
  RUDDLE_INVARIANT(entry != images.end());
  auto image = decompress(std::as_bytes(entry->compressed));
  if (!image) fail("the {} kernels for {} in this program are damaged; install Ruddle again", module, target);
  const Target& row = *find_target(std::string(target).c_str());
  if (target != row.object) rename_code_object(*image, row);
  if (nvidia_generation(target) > 0) image->push_back('\0');
  return *image;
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
  if (has_local_kernels(card_target)) return std::string(card_target);
  std::optional<std::string> best;
  for (const std::string& target : built_targets()) {
    if (target == card_target) return target;
    const int generation = nvidia_generation(target);
    if (generation > nvidia_generation(best.value_or("")) && generation <= nvidia_generation(card_target))
      best = target;
  }
  return best;
}

const Family* kernel_family(std::string_view target) {
  const LocalKernels* local = find_local_kernels(target);
  return family_of(local != nullptr ? local->row.c_str() : std::string(target).c_str());
}

bool has_local_kernels(std::string_view target) { return find_local_kernels(target) != nullptr; }

std::string kernel_source_hash() { return kernel_source().hash; }

std::string kernel_images_hash(std::string_view target) {
  if (const LocalKernels* local = find_local_kernels(target)) return archive_hash(local->images);
  Archive compressed;
  for (const EmbeddedImage& image : embedded_images()) {
    if (image.target == target)
      compressed[std::string(image.module)].assign(image.compressed.begin(), image.compressed.end());
  }
  return archive_hash(compressed);
}

std::vector<std::byte> kernel_image(std::string_view target, std::string_view module) {
  const LocalKernels* local = find_local_kernels(target);
  const std::string image =
      local != nullptr ? local->images.at(std::string(module)) : built_in_image(target, module);
  const auto bytes = std::as_bytes(std::span(image));
  return {bytes.begin(), bytes.end()};
}

}  // namespace ruddle::gpu
