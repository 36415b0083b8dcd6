#include "backends/gpu/local_kernels.h"

#include <mutex>

#include "backends/gpu/kernel_source.h"
#include "backends/gpu/kernels/targets.h"
#include "base/error.h"
#include "base/log.h"
#include "base/ruddle_home.h"

namespace ruddle::gpu {
namespace {

constexpr const char* kFormatVersion = "1";

std::string entry_for(const std::string& module) { return "modules/" + module; }

LocalKernels read_kernels(const Path& path, std::string_view target) {
  const std::string packed = read_file(path);
  auto archive = unpack_archive(std::as_bytes(std::span(packed)));
  if (!archive) fail("it is damaged");
  Archive& entries = *archive;
  if (entries["version"] != kFormatVersion || entries["source"] != kernel_source().hash)
    fail("it comes from another version of Ruddle");
  if (entries["target"] != target) fail("it was built for another target");
  LocalKernels kernels = {.row = entries["row"]};
  if (find_target(kernels.row.c_str()) == nullptr) fail("it is damaged");
  for (const KernelSource::Module& module : kernel_source().modules) {
    std::string& image = entries[entry_for(module.name)];
    if (image.empty()) fail("it is damaged");
    kernels.images[module.name] = std::move(image);
  }
  return kernels;
}

std::optional<LocalKernels> load_kernels(std::string_view target) {
  Path path;
  try {
    path = local_kernels_path(target);
    std::error_code error;
    if (std::filesystem::exists(path, error)) return read_kernels(path, target);
  } catch (const Error& error) {
    // Without a home there is no path, and nothing to warn of.
    if (!path.empty()) {
      log_warning("ignoring {}: {}; run `ruddle build-kernels --target {}` again", path.string(),
                  error.what(), target);
    }
  }
  return std::nullopt;
}

}  // namespace

bool is_amd_target(std::string_view name) {
  return name.starts_with("gfx") && (name.size() == 6 || name.size() == 7) &&
         name.find_first_not_of("0123456789abcdef", 3) == std::string_view::npos;
}

Path local_kernels_path(std::string_view target) {
  RUDDLE_INVARIANT(is_amd_target(target));
  return ruddle_home() / "kernels" / kernel_source().hash / fmt::format("{}.kernels", target);
}

void save_local_kernels(std::string_view target, const LocalKernels& kernels) {
  Archive archive = {{"version", kFormatVersion},
                     {"source", kernel_source().hash},
                     {"target", std::string(target)},
                     {"row", kernels.row}};
  for (const auto& [module, image] : kernels.images) archive[entry_for(module)] = image;
  write_file(local_kernels_path(target), pack_archive(archive));
}

const LocalKernels* find_local_kernels(std::string_view target) {
  if (!is_amd_target(target)) return nullptr;
  static std::mutex mutex;
  static std::map<std::string, std::optional<LocalKernels>, std::less<>> known;
  const std::scoped_lock lock(mutex);
  auto entry = known.find(target);
  if (entry == known.end()) entry = known.emplace(target, load_kernels(target)).first;
  return entry->second ? &*entry->second : nullptr;
}

}  // namespace ruddle::gpu
