#include "store/inventory.h"

#include <algorithm>
#include <optional>

#include "base/ascii.h"
#include "base/log.h"
#include "base/ruddle_home.h"
#include "convert/model_config.h"
#include "formats/gguf_shards.h"
#include "store/folders.h"
#include "store/hub_store.h"
#include "store/hugging_face_cache.h"
#include "store/ollama_store.h"

namespace ruddle {
namespace {

namespace fs = std::filesystem;

uint64_t total_size(const std::vector<FileRecord>& files) {
  uint64_t bytes = 0;
  for (const FileRecord& file : files) bytes += file.size;
  return bytes;
}

// "Q4_K_M" from "folder/x.Q4_K_M-00001-of-00002.gguf", then longer names, for where that is ambiguous.
std::vector<std::string> possible_quants(const std::string& model) {
  const std::string file = Path(model).filename().string();
  const auto shard = ShardName::parse(file);
  const std::string stem = shard ? shard->stem : Path(file).stem().string();
  const std::string last_word = stem.substr(stem.find_last_of("-.") + 1);
  return {last_word, "UD-" + last_word, stem, file};
}

class Lister {
 public:
  Inventory list() && {
    each_entry(ruddle_home() / "hub", [&](const Path& owner) {
      each_entry(owner, [&](const Path& repository) {
        each_entry(repository, [&](const Path& entry) { add_download(entry); });
      });
    });
    each_entry(ruddle_home() / "converted", [&](const Path& folder) { add_conversions(folder); });
    each_entry(hugging_face_cache(), [&](const Path& folder) { add_cached_repository(folder); });
    for (const OllamaEntry& entry : ollama_entries(found_.problems)) {
      attempt([&] { add(entry.name, fs::file_size(OllamaModel::read(entry).weights), "ollama"); });
    }
    return std::move(found_);
  }

 private:
  // One broken entry must not hide the others.
  void attempt(const auto& action) {
    try {
      action();
    } catch (const fs::filesystem_error& error) {
      found_.problems.push_back(fmt::format("can't read {}: {}; check its permissions",
                                            error.path1().string(), error.code().message()));
    } catch (const Error& error) {
      found_.problems.emplace_back(error.what());
    }
  }

  void each_entry(const Path& folder, const auto& visit) {
    attempt([&] {
      for (const Path& entry : entries_of(folder)) attempt([&] { visit(entry); });
    });
  }

  void add(std::string name, uint64_t bytes, std::string_view source) {
    if (std::ranges::count(found_.models, name, &ListedModel::name) == 0)
      found_.models.push_back({std::move(name), bytes, source});
  }

  void add_download(const Path& manifest) {
    if (!is_manifest(manifest)) return;
    const Path root = manifest.parent_path();
    const std::string stem = manifest.stem().string();
    const HubName name{root.lexically_relative(ruddle_home() / "hub").generic_string(),
                       stem == "default" ? "" : stem};
    const std::optional<LocalCopy> copy =
        manifest.extension() == kPendingExtension ? std::nullopt : stored_copy(name);
    if (!copy)
      fail("{0} is not whole; finish it with `ruddle pull {0}`, or remove it with `ruddle rm {0}`",
           name.text());
    uint64_t bytes = total_size(copy->files);
    for (const Path& file : conversion_files(root / "converted", name.quant)) {
      if (file.extension() == ".gguf") bytes += fs::file_size(file);
    }
    add(name.text(), bytes, "ruddle");
  }

  // These go by their paths, which work even once the folder that they came from is gone.
  void add_conversions(const Path& folder) {
    for (const Path& file : entries_of(folder)) {
      if (file.extension() == ".gguf") add(fs::absolute(file).string(), fs::file_size(file), "ruddle");
    }
  }

  void add_cached_repository(const Path& folder) {
    constexpr std::string_view kPrefix = "models--";
    std::string repository = folder.filename().string();
    const size_t separator = repository.find("--", kPrefix.size());
    if (!repository.starts_with(kPrefix) || separator == std::string::npos) return;
    repository.replace(separator, 2, "/").erase(0, kPrefix.size());
    for (const LocalCopy& snapshot : cached_snapshots(repository)) {
      std::vector<std::string> paths;
      paths.reserve(snapshot.files.size());
      for (const FileRecord& file : snapshot.files) paths.push_back(file.path);
      for (const std::string& model : gguf_models_among(paths))
        attempt([&] { add_cached_gguf(repository, snapshot, model); });
      if (holds_checkpoint(snapshot.files)) attempt([&] { add_cached_checkpoint({repository}, snapshot); });
    }
  }

  void add_cached_gguf(const std::string& repository, const LocalCopy& snapshot, const std::string& model) {
    LocalCopy own{snapshot.folder};
    try {
      own.files = shards_of(model, snapshot.files);
    } catch (const Error&) {
      fail("{} lacks some of its shards; download them again", (snapshot.folder / model).string());
    }
    check_cached_files(own);
    for (const std::string& quant : possible_quants(model)) {
      const HubName name{repository, ascii_uppercase(quant)};
      const std::optional<LocalCopy> copy =
          is_plain_name(quant) ? cached_copy(name, Wanted::kModel) : std::nullopt;
      if (copy && copy->files.front().path == model)
        return add(name.text(), total_size(copy->files), "huggingface");
    }
    add((snapshot.folder / model).string(), total_size(own.files), "huggingface");
  }

  void add_cached_checkpoint(const HubName& name, const LocalCopy& snapshot) {
    const LocalCopy copy{snapshot.folder, select_checkpoint(name, snapshot.files)};
    try {
      read_model_config(copy.folder);
    } catch (const Error& error) {  // The cache also holds models for images, speech and so on.
      return log_debug("leaving out {}: {}", name.text(), error.what());
    }
    check_cached_files(copy);
    add(name.text(), total_size(copy.files), "huggingface");
  }

  Inventory found_;
};

}  // namespace

Inventory list_models() { return Lister().list(); }

}  // namespace ruddle
