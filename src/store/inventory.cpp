#include "store/inventory.h"

#include <algorithm>
#include <optional>

#include "base/ascii.h"
#include "base/log.h"
#include "base/ruddle_home.h"
#include "convert/model_config.h"
#include "formats/gguf_shards.h"
#include "formats/metadata.h"
#include "store/hub_store.h"
#include "store/ollama_store.h"

namespace ruddle {
namespace {

namespace fs = std::filesystem;

// Sorted. Empty for a file, or a folder that isn't there.
std::vector<Path> entries_of(const Path& folder) {
  std::vector<Path> entries;
  if (!fs::is_directory(folder)) return entries;
  for (const auto& entry : fs::directory_iterator(folder)) entries.push_back(entry.path());
  std::ranges::sort(entries);
  return entries;
}

uint64_t total_size(const std::vector<FileRecord>& files) {
  uint64_t bytes = 0;
  for (const FileRecord& file : files) bytes += file.size;
  return bytes;
}

// The files of `folder` that cached_conversion makes for a type, or for none.
std::vector<Path> conversion_files(const Path& folder, const std::string& quant) {
  const std::string stem = quant.empty() ? "MODEL" : "MODEL-" + quant;
  std::vector<Path> files = entries_of(folder);
  std::erase_if(files, [&](const Path& file) { return ascii_uppercase(file.stem().string()) != stem; });
  return files;
}

bool is_manifest(const Path& path) {
  return path.extension() == ".json" || path.extension() == kPendingExtension;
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

// A link among the store's folders would lead a removal to files that aren't the store's.
void refuse_links_above(const Path& path, const Path& home) {
  Path folder = home;
  for (const Path& part : path.parent_path().lexically_relative(home)) {
    folder /= part;
    if (fs::is_symlink(folder))
      fail("{} is a link, which rm doesn't follow; delete its files yourself", folder.string());
  }
}

// Files to delete while their folder is locked.
struct Removal {
  std::string name;
  Path folder;
  std::vector<Path> files;
  std::optional<HubName> hub_name;
};

Removal plan_hub_removal(const HubName& name) {
  const Path root = repository_folder(name);
  refuse_links_above(root / "converted" / "lock", ruddle_home());
  Removal removal{name.text(), root, conversion_files(root / "converted", name.quant), name};
  for (const Path& manifest : {manifest_of(name), pending_manifest_of(name)}) {
    if (fs::exists(manifest)) removal.files.push_back(manifest);
  }
  if (!removal.files.empty()) return removal;

  // Files that no manifest lists, such as the config.json of a model that was refused.
  const std::vector<Path> entries = entries_of(root);
  const auto is_folder = [](const Path& entry) { return fs::is_directory(entry); };
  if (name.quant.empty() && std::ranges::none_of(entries, is_manifest) &&
      std::ranges::any_of(entries, is_folder))
    return removal;
  if (cached_copy(name, Wanted::kModel)) {
    fail(
        "{} is in Hugging Face's cache, which Ruddle never changes; `hf cache rm model/{}` removes the "
        "repository",
        name.text(), name.repository);
  }
  fail("{} is not in the store; `ruddle list` shows what is", name.text());
}

Removal plan_removal(const std::string& name) {
  if (name.starts_with(HubName::kPrefix)) return plan_hub_removal(HubName::parse(name));
  if (name.starts_with(kOllamaPrefix)) {
    fail("{} belongs to Ollama, whose store Ruddle never changes; remove it with `ollama rm {}`", name,
         name.substr(kOllamaPrefix.size()));
  }
  const Path home = fs::absolute(ruddle_home());
  for (const Path& folder : entries_of(home / "converted")) {
    for (const Path& file : entries_of(folder)) {
      if (file.extension() != ".gguf" || file.string() != name) continue;
      refuse_links_above(file, home);
      return {name, folder, {Path(file).replace_extension(".json"), file}};
    }
  }
  fail("{} is not in the store, and rm removes nothing else; `ruddle list` shows what is", name);
}

void remove_hub_files(const Removal& removal) {
  std::vector<Manifest> removed;
  for (const Path& file : removal.files) {
    const bool is_download = file.parent_path() == removal.folder;
    if (const auto manifest = is_download ? read_manifest(file) : std::nullopt) removed.push_back(*manifest);
    fs::remove(file);
  }
  for (const Manifest& manifest : removed) remove_if_unused(removal.folder, manifest);
  const std::vector<Path> rest = entries_of(removal.folder);
  if (std::ranges::any_of(rest, is_manifest)) return;
  for (const Path& entry : rest) {
    if (entry.filename() != "lock") fs::remove_all(entry);  // Another process may be waiting on the lock.
  }
}

}  // namespace

Inventory list_models() { return Lister().list(); }

void remove_models(const std::vector<std::string>& names) {
  try {
    std::vector<Removal> removals;
    removals.reserve(names.size());
    for (const std::string& name : names) removals.push_back(plan_removal(name));
    for (const Removal& removal : removals) {
      const FileLock lock = lock_store_folder(removal.folder);
      if (removal.hub_name) {
        remove_hub_files(removal);
      } else {
        for (const Path& file : removal.files) fs::remove(file);
      }
      const bool is_cached = removal.hub_name && cached_copy(*removal.hub_name, Wanted::kModel);
      log_info("removed {}{}", removal.name, is_cached ? "; the copy in Hugging Face's cache stays" : "");
    }
  } catch (const fs::filesystem_error& error) {
    fail("can't remove {}: {}; check its permissions", error.path1().string(), error.code().message());
  }
}

}  // namespace ruddle
