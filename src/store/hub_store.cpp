#include "store/hub_store.h"

#include <algorithm>

#include "base/ascii.h"
#include "base/environment.h"
#include "base/log.h"
#include "base/ruddle_home.h"
#include "convert/model_config.h"
#include "formats/metadata.h"
#include "store/checksum.h"
#include "store/hub_client.h"

namespace ruddle {
namespace {

namespace fs = std::filesystem;

bool has_size(const Path& path, uint64_t size) {
  std::error_code error;
  return fs::file_size(path, error) == size && !error;
}

bool hub_is_switched_off() {
  const std::string value = ascii_uppercase(environment_variable("HF_HUB_OFFLINE").value_or(""));
  return value == "1" || value == "ON" || value == "YES" || value == "TRUE";
}

// Named after its contents, so an interrupted update never mixes two versions or harms the old one.
std::string folder_name(const std::vector<FileRecord>& files) {
  std::string contents;
  for (const FileRecord& file : files)
    contents += fmt::format("{} {} {}\n", file.path, file.size, file.stamp);
  return short_hash(contents);
}

// Gives an existing file a second name, without copying it.
bool link(const Path& existing, const Path& name) {
  std::error_code error;
  const Path target = fs::canonical(existing, error);
  fs::create_hard_link(target, name, error);
  if (error) fs::create_symlink(target, name, error);  // It is on another disk.
  return !error;
}

class Repository {
 public:
  Repository(const HubName& name, Wanted wanted)
      : name_(name),
        wanted_(wanted),
        root_(repository_folder(name)),
        cache_(hugging_face_cache_of(name.repository)) {}

  // The store's copy, or else the one in Hugging Face's cache, if either is whole.
  std::optional<LocalCopy> find_offline() const {
    const auto manifest = read_manifest(manifest_path());
    if (manifest && is_whole(stored(*manifest))) return stored(*manifest);
    try {
      const Path snapshot = cache_ / "snapshots" / read_file(cache_ / "refs" / "main");
      std::vector<FileRecord> files;
      for (const auto& entry : fs::recursive_directory_iterator(snapshot)) {
        if (!entry.is_regular_file()) continue;
        files.push_back({entry.path().lexically_relative(snapshot).generic_string(), entry.file_size()});
      }
      return LocalCopy{snapshot, select(files)};
    } catch (const std::runtime_error&) {
      return std::nullopt;
    }
  }

  LocalCopy update(const HubClient& hub) const {
    const Manifest wanted{name_.repository, select(hub.files())};
    for (const FileRecord& file : wanted.files) {
      if (is_contained_path(file.path)) continue;
      fail("{} lists the file {}, whose name leads outside its folder; use another repository",
           name_.repository, printable(file.path));
    }
    LocalCopy copy = stored(wanted);
    if (read_manifest(manifest_path()) == wanted && is_whole(copy)) return copy;

    const FileLock lock = lock_store_folder(root_);
    const auto previous = read_manifest(manifest_path());
    for (const FileRecord& file : copy.files) {
      obtain(file, hub, previous, copy.folder / file.path);
      if (file.path == "config.json") read_model_config(copy.folder);  // Refuse before fetching gigabytes.
    }
    write_manifest(manifest_path(), wanted);
    if (previous) remove_if_unused(*previous);
    return copy;
  }

 private:
  std::vector<FileRecord> select(const std::vector<FileRecord>& files) const {
    return wanted_ == Wanted::kModel ? select_model(name_, files) : select_checkpoint(name_, files);
  }

  Path manifest_path() const {
    return root_ / fmt::format("{}.json", name_.quant.empty() ? "default" : name_.quant);
  }
  LocalCopy stored(const Manifest& manifest) const {
    return {root_ / folder_name(manifest.files), manifest.files};
  }

  static bool is_whole(const LocalCopy& copy) {
    const auto is_present = [&](const FileRecord& file) {
      return has_size(copy.folder / file.path, file.size);
    };
    return !copy.files.empty() && std::ranges::all_of(copy.files, is_present);
  }

  void obtain(const FileRecord& file, const HubClient& hub, const std::optional<Manifest>& previous,
              const Path& destination) const {
    if (has_size(destination, file.size)) return;
    fs::create_directories(destination.parent_path());
    fs::remove(destination);  // A stale link would lead the download into Hugging Face's cache.
    if (!reuse(file, previous, destination)) hub.download(file, destination);
  }

  bool reuse(const FileRecord& file, const std::optional<Manifest>& previous, const Path& destination) const {
    if (file.stamp.empty()) return false;
    if (previous && std::ranges::count(previous->files, file) > 0) {
      const Path unchanged = stored(*previous).folder / file.path;
      if (has_size(unchanged, file.size)) {
        std::error_code error;
        fs::create_hard_link(unchanged, destination, error);  // No other link would outlive the old folder.
        if (!error) return true;
      }
    }
    const Path blob = cache_ / "blobs" / file.stamp;
    return has_size(blob, file.size) && has_checksum(blob, file.stamp) && link(blob, destination);
  }

  // Two names may select the same files, as the default does with Q4_K_M.
  void remove_if_unused(const Manifest& old) const {
    for (const auto& entry : fs::directory_iterator(root_)) {
      if (entry.path().extension() == ".json" && read_manifest(entry.path()) == old) return;
    }
    std::error_code error;
    fs::remove_all(stored(old).folder, error);
  }

  const HubName& name_;
  Wanted wanted_;
  Path root_;
  Path cache_;
};

}  // namespace

Path repository_folder(const HubName& name) { return ruddle_home() / "hub" / name.repository; }

LocalCopy fetch_from_hub(const HubName& name, Wanted wanted) {
  const Repository repository(name, wanted);
  const std::optional<LocalCopy> offline = repository.find_offline();
  if (hub_is_switched_off()) {
    if (offline) return *offline;
    fail("{} is not stored, and HF_HUB_OFFLINE is set; unset it to download the model", name.repository);
  }
  std::optional<HubClient> hub;
  try {
    hub.emplace(name.repository, /*in_a_hurry=*/offline.has_value());
  } catch (const Error& error) {
    if (!offline) throw;
    log_warning("using the stored copy of {}, as {}", name.repository, error.what());
    return *offline;
  }
  return repository.update(*hub);
}

std::optional<HubClient> hub_if_download_is_due(const HubName& name) {
  if (hub_is_switched_off()) return std::nullopt;
  const std::optional<LocalCopy> offline = Repository(name, Wanted::kModel).find_offline();
  std::optional<HubClient> hub;
  try {
    hub.emplace(name.repository, /*in_a_hurry=*/offline.has_value());
  } catch (const Error&) {
    if (!offline) throw;
    return std::nullopt;
  }
  return offline && offline->files == select_model(name, hub->files()) ? std::nullopt : hub;
}

}  // namespace ruddle
