#include "store/removal.h"

#include <algorithm>
#include <optional>

#include "base/error.h"
#include "base/log.h"
#include "base/ruddle_home.h"
#include "store/folders.h"
#include "store/hub_store.h"
#include "store/hugging_face_cache.h"
#include "store/ollama_store.h"

namespace ruddle {
namespace {

namespace fs = std::filesystem;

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
