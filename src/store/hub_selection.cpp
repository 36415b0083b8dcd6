#include "store/hub_selection.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/ascii.h"
#include "base/error.h"
#include "base/printable.h"
#include "convert/checkpoint_files.h"
#include "convert/type_mix.h"
#include "formats/gguf_shards.h"

namespace ruddle {
namespace {

using Names = std::vector<std::string>;

// A model's name ends with its type, as in x.Q4_K_M.gguf. Q4_K_M is not UD-Q4_K_M, nor F16 BF16.
bool ends_with_quant(const std::string& model, const std::string& quant) {
  const auto shard = ShardName::parse(model);
  const std::string stem = '/' + ascii_uppercase(shard ? shard->stem : model.substr(0, model.rfind('.')));
  if (('/' + ascii_uppercase(model)).ends_with('/' + quant)) return true;
  return std::ranges::any_of(std::string_view("/-._"),
                             [&](char mark) { return stem.ends_with(mark + quant); }) &&
         !stem.ends_with("-UD-" + quant);
}

Names models_with(const Names& models, const std::string& quant) {
  Names matches;
  for (const std::string& model : models) {
    if (ends_with_quant(model, quant)) matches.push_back(model);
  }
  return matches;
}

Names default_models(const Names& models) {
  for (const char* quant : {"Q4_K_M", "Q8_0", "Q4_0"}) {
    if (Names matches = models_with(models, quant); !matches.empty()) return matches;
  }
  return models;
}

}  // namespace

bool is_plain_name(std::string_view name) {
  constexpr std::string_view kAllowed = "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.";
  return ascii_uppercase(name).find_first_not_of(kAllowed) == std::string::npos && is_contained_path(name);
}

bool holds_checkpoint(const std::vector<FileRecord>& files) {
  const auto has = [&](std::string_view path) {
    return std::ranges::count(files, path, &FileRecord::path) > 0;
  };
  return has("config.json") && (has("model.safetensors") || has("model.safetensors.index.json"));
}

std::vector<FileRecord> shards_of(const std::string& model, const std::vector<FileRecord>& files) {
  const auto shard = ShardName::parse(model);
  std::vector<FileRecord> shards;
  for (int number = 1; number <= (shard ? std::max(shard->count, 1) : 1); ++number) {
    const std::string path = shard ? shard->sibling(number) : model;
    const auto found = std::ranges::find(files, path, &FileRecord::path);
    if (found == files.end()) fail("the repository lacks shard {}; choose another type", printable(path));
    shards.push_back(*found);
  }
  return shards;
}

HubName HubName::parse(std::string_view text) {
  const std::string_view rest = text.substr(kPrefix.size());
  const size_t colon = rest.find(':');
  const std::string_view repository = rest.substr(0, colon);
  const std::string_view quant = colon == std::string_view::npos ? "" : rest.substr(colon + 1);
  const size_t slash = repository.find('/');
  if (slash == std::string_view::npos || !is_plain_name(repository.substr(0, slash)) ||
      !is_plain_name(repository.substr(slash + 1)) ||
      (colon != std::string_view::npos && !is_plain_name(quant))) {
    fail("{} is not a model's name on the hub; write hf:owner/repo or hf:owner/repo:QUANT", printable(text));
  }
  return {std::string(repository), ascii_uppercase(quant)};
}

std::vector<FileRecord> select_model(const HubName& name, const std::vector<FileRecord>& files) {
  Names paths;
  for (const FileRecord& file : files) paths.push_back(file.path);
  const Names models = gguf_models_among(paths);
  const Names matches = name.quant.empty() ? default_models(models) : models_with(models, name.quant);
  if (holds_checkpoint(files) && (name.quant.empty() || (matches.empty() && parse_type_mix(name.quant)))) {
    return select_checkpoint(name, files);
  }
  if (matches.size() == 1) return shards_of(matches.front(), files);
  if (models.empty() && holds_checkpoint(files)) {
    fail(
        "{} has no {} file, and its weights convert only to {}; use one of those, or a repository of GGUF "
        "files",
        name.repository, name.quant, type_mix_names());
  }
  if (models.empty()) {
    fail("{} holds no GGUF file, nor a config.json with safetensors; name a repository that does",
         name.repository);
  }
  fail("{0} has {1}; write hf:{0}:QUANT with the type or file name of one of these: {2}", name.repository,
       matches.empty() ? fmt::format("no {} file", name.quant) : "several files that fit",
       printable(fmt::to_string(fmt::join(matches.empty() ? models : matches, ", ")), 1500));
}

std::vector<FileRecord> select_checkpoint(const HubName& name, const std::vector<FileRecord>& files) {
  const bool is_adapter =
      !holds_checkpoint(files) && std::ranges::count(files, "adapter_config.json", &FileRecord::path) > 0;
  if (!holds_checkpoint(files) && !is_adapter) {
    fail("{} has no config.json with safetensors; name the repository of the original model",
         name.repository);
  }
  std::vector<FileRecord> selected;
  for (const FileRecord& file : files) {
    // Some trainers leave the config of their 4-bit base beside an adapter.
    if (is_checkpoint_file(file.path) && !(is_adapter && file.path == "config.json"))
      selected.push_back(file);
  }
  const auto order = [](const FileRecord& file) { return std::pair(file.path != "config.json", file.path); };
  std::ranges::sort(selected, {}, order);
  return selected;
}

std::vector<FileRecord> select_files(const HubName& name, Wanted wanted,
                                     const std::vector<FileRecord>& files) {
  return wanted == Wanted::kModel ? select_model(name, files) : select_checkpoint(name, files);
}

}  // namespace ruddle
