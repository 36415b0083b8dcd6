#include "store/hugging_face_cache.h"

#include <algorithm>

#include "base/environment.h"
#include "base/error.h"
#include "base/log.h"
#include "formats/safetensors.h"

namespace ruddle {

namespace fs = std::filesystem;

Path hugging_face_home() {
  if (const auto folder = environment_variable("HF_HOME")) return *folder;
  // Its client keeps to this place on Windows too.
  const auto cache = environment_variable("XDG_CACHE_HOME");
  return (cache ? Path(*cache) : home_folder() / ".cache") / "huggingface";
}

Path hugging_face_cache() {
  const auto cache = environment_variable("HF_HUB_CACHE");
  return cache ? Path(*cache) : hugging_face_home() / "hub";
}

Path hugging_face_cache_of(const std::string& repository) {
  std::string name = "models--" + repository;
  name.replace(name.find('/'), 1, "--");
  return hugging_face_cache() / name;
}

std::vector<LocalCopy> cached_snapshots(const std::string& repository) {
  const Path cache = hugging_face_cache_of(repository);
  std::vector<LocalCopy> snapshots;
  if (!fs::is_directory(cache / "snapshots")) return snapshots;
  for (const auto& folder : fs::directory_iterator(cache / "snapshots")) {
    if (!folder.is_directory()) continue;
    LocalCopy& snapshot = snapshots.emplace_back(LocalCopy{folder.path()});
    for (const auto& entry : fs::recursive_directory_iterator(folder)) {
      if (entry.is_directory()) continue;
      snapshot.files.push_back({entry.path().lexically_relative(folder).generic_string(),
                                entry.is_regular_file() ? entry.file_size() : 0});
    }
  }
  const std::string head = fs::exists(cache / "refs" / "main") ? read_file(cache / "refs" / "main") : "";
  const auto rank = [&](const LocalCopy& snapshot) {
    return std::pair(snapshot.folder.filename() == head, fs::last_write_time(snapshot.folder));
  };
  std::ranges::sort(snapshots, std::greater(), rank);
  return snapshots;
}

void check_cached_files(const LocalCopy& copy) {
  const auto has = [&](const std::string& path) { return fs::exists(copy.folder / path); };
  std::vector<std::string> needed;
  needed.reserve(copy.files.size());
  for (const FileRecord& file : copy.files) needed.push_back(file.path);
  if (needed.front() == "config.json") {
    if (!has("tokenizer.model")) needed.emplace_back("tokenizer.json");
    if (!has("model.safetensors")) {
      for (const std::string& shard :
           shards_in_index(JsonValue::read(copy.folder / "model.safetensors.index.json")))
        needed.push_back(shard);
    }
  }
  for (const std::string& path : needed) {
    if (!has(path)) fail("{} is missing; download the model again", (copy.folder / path).string());
  }
}

std::optional<LocalCopy> cached_copy(const HubName& name, Wanted wanted) {
  try {
    for (const LocalCopy& snapshot : cached_snapshots(name.repository)) {
      try {
        LocalCopy copy{snapshot.folder, select_files(name, wanted, snapshot.files)};
        check_cached_files(copy);
        return copy;
      } catch (const Error& error) {  // A revision holds only the files that were asked for at its time.
        log_debug("passing over {}: {}", snapshot.folder.string(), error.what());
      }
    }
  } catch (const std::runtime_error& error) {
    log_debug("can't read Hugging Face's cache: {}", error.what());
  }
  return std::nullopt;
}

}  // namespace ruddle
