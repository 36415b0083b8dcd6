#include "store/conversion_cache.h"

#include "base/error.h"
#include "convert/checkpoint_files.h"
#include "convert/model_config.h"
#include "formats/gguf.h"
#include "store/folders.h"
#include "store/manifest.h"

namespace ruddle {
namespace {

Manifest describe_source(const Path& source, const std::string& name) {
  Manifest manifest{fmt::format("{}, converter {}", name, kConverterVersion)};
  for (const std::string& file : checkpoint_files_in(source)) {
    std::error_code error;  // The converter reports a file that it can't read.
    const auto time = std::filesystem::last_write_time(source / file, error).time_since_epoch().count();
    const uint64_t size = std::filesystem::file_size(source / file, error);
    if (!error) manifest.files.push_back({file, size, std::to_string(time)});
  }
  return manifest;
}

bool opens(const Path& path) {
  try {
    return !Gguf(path).tensors().empty();
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

Path conversion_path(const Path& cache_folder, const ConvertOptions& options) {
  return cache_folder / (options.mix ? fmt::format("model-{}.gguf", options.mix->name) : "model.gguf");
}

Path cached_conversion(const Path& source, const Path& cache_folder, const ConvertOptions& options) {
  Path output = conversion_path(cache_folder, options);
  const Path manifest_path = Path(output).replace_extension(".json");
  const Manifest manifest = describe_source(source, options.name);
  const auto is_current = [&] { return read_manifest(manifest_path) == manifest && opens(output); };
  if (is_current()) return output;

  read_model_config(source);  // A folder that can't convert leaves nothing in the store.
  const FileLock lock = lock_store_folder(cache_folder);
  if (is_current()) return output;  // Another process did it while this one waited.
  std::filesystem::remove(manifest_path);
  convert_checkpoint(source, output, options);
  write_manifest(manifest_path, manifest);
  return output;
}

}  // namespace ruddle
