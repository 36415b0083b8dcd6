#include "store/resolve.h"

#include <algorithm>

#include "base/error.h"
#include "base/ruddle_home.h"
#include "convert/checkpoint_files.h"
#include "formats/gguf_shards.h"
#include "store/checksum.h"
#include "store/conversion_cache.h"
#include "store/hub_store.h"
#include "store/hugging_face_cache.h"
#include "store/ollama_store.h"

namespace ruddle {
namespace {

namespace fs = std::filesystem;

Path existing_path(std::string_view text) {
  std::error_code error;
  if (fs::exists(text, error)) return text;
  if (error) fail("can't read {}: {}; check the path and its permissions", text, error.message());
  const bool may_be_repository = std::ranges::count(text, '/') == 1 && !text.starts_with('/') &&
                                 !text.starts_with('.') && !text.ends_with(".gguf");
  if (may_be_repository) fail("{0} doesn't exist; for the model on Hugging Face, write hf:{0}", text);
  fail("{} doesn't exist; name a .gguf file, a Hugging Face folder, hf:owner/repo or ollama:name", text);
}

// Repositories of GGUF files often keep a config.json, and fine-tuners often export into the source's folder.
bool is_checkpoint(const Path& path) {
  if (!fs::is_directory(path)) return false;
  const auto has = [&](const char* name) { return fs::exists(path / name); };
  if (has("model.safetensors") || has("model.safetensors.index.json")) return true;
  return (has("config.json") || has("adapter_config.json")) && gguf_models_in(path).empty();
}

// A model's files: GGUF, or a checkpoint and how to convert it.
struct Files {
  Path path;
  Path cache_folder;  // Empty for GGUF.
  ConvertOptions options;
};

Files files_from_hub(const HubName& name, const LocalCopy& copy) {
  if (copy.files.front().path.ends_with(".gguf")) return {copy.folder / copy.files.front().path};
  return {copy.folder,
          repository_folder(name) / "converted",
          {.mix = parse_type_mix(name.quant), .name = name.short_name()}};
}

Files files_outside_hub(std::string_view model) {
  if (model.starts_with(kOllamaPrefix)) return {OllamaModel::find(model).weights};
  const Path path = existing_path(model);
  if (!is_checkpoint(path)) return {path};
  const std::string name = checkpoint_name(path);
  const std::string unique_name = fmt::format("{}-{}", name, short_hash(fs::canonical(path).string()));
  return {path, ruddle_home() / "converted" / unique_name, {.name = name}};
}

Path as_gguf(const Files& files) {
  return files.cache_folder.empty() ? files.path
                                    : cached_conversion(files.path, files.cache_folder, files.options);
}

LocalFiles as_it_is(const Files& files) {
  if (files.cache_folder.empty()) return {.gguf = files.path};
  const Path converted = conversion_path(files.cache_folder, files.options);
  return {.gguf = fs::exists(converted) ? converted : Path(), .checkpoint = files.path};
}

}  // namespace

Path resolve_model(std::string_view model) {
  if (!model.starts_with(HubName::kPrefix)) return as_gguf(files_outside_hub(model));
  const HubName name = HubName::parse(model);
  return as_gguf(files_from_hub(name, fetch_from_hub(name, Wanted::kModel)));
}

std::optional<LocalFiles> find_local_model(std::string_view model) {
  if (!model.starts_with(HubName::kPrefix)) return as_it_is(files_outside_hub(model));
  const HubName name = HubName::parse(model);
  std::optional<LocalCopy> copy = stored_copy(name);
  if (!copy) copy = cached_copy(name, Wanted::kModel);
  if (!copy) return std::nullopt;
  return as_it_is(files_from_hub(name, *copy));
}

Checkpoint resolve_checkpoint(std::string_view source) {
  if (source.starts_with(HubName::kPrefix)) {
    const HubName name = HubName::parse(source);
    if (!name.quant.empty()) fail("{} names a type; drop that part, and choose the type with --type", source);
    return {fetch_from_hub(name, Wanted::kCheckpoint).folder, name.short_name()};
  }
  if (source.starts_with(kOllamaPrefix))
    fail("{} is a GGUF file already; name a Hugging Face folder or hf:owner/repo", source);
  const Path path = existing_path(source);
  if (!fs::is_directory(path))
    fail("{} is a file; name the Hugging Face folder that holds config.json", source);
  return {path, checkpoint_name(path)};
}

Checkpoint resolve_adapter(std::string_view source) {
  if (std::error_code error; fs::is_regular_file(source, error))
    fail("{} is a file; name the PEFT folder that holds adapter_config.json", source);
  return resolve_checkpoint(source);
}

}  // namespace ruddle
