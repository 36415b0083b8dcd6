#include "store/hub_store.h"

#include <algorithm>

#include "base/ascii.h"
#include "base/environment.h"
#include "base/log.h"
#include "base/printable.h"
#include "base/ruddle_home.h"
#include "convert/model_config.h"
#include "store/checksum.h"
#include "store/folders.h"
#include "store/hub_client.h"
#include "store/hugging_face_cache.h"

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

bool is_whole(const LocalCopy& copy) {
  const auto is_present = [&](const FileRecord& file) {
    return has_size(copy.folder / file.path, file.size);
  };
  return !copy.files.empty() && std::ranges::all_of(copy.files, is_present);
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
    std::optional<LocalCopy> copy = stored_copy(name_);
    if (copy && (wanted_ == Wanted::kModel || holds_checkpoint(copy->files))) return copy;
    return cached_copy(name_, wanted_);
  }

  LocalCopy update(const HubClient& hub) const {
    const Manifest wanted{name_.repository, select_files(name_, wanted_, hub.files())};
    for (const FileRecord& file : wanted.files) {
      if (is_contained_path(file.path)) continue;
      fail("{} lists the file {}, whose name leads outside its folder; use another repository",
           name_.repository, printable(file.path));
    }
    LocalCopy copy = stored(wanted);
    const bool is_settled = !fs::exists(pending_manifest_of(name_));
    if (is_settled && read_manifest(manifest_of(name_)) == wanted && is_whole(copy)) return copy;

    const FileLock lock = lock_store_folder(root_);
    const auto previous = read_manifest(manifest_of(name_));
    for (const FileRecord& file : copy.files) {
      // Once there are weights to leave behind, `list` and `rm` need to know whose they are.
      if (file.path != "config.json") note_pending(wanted);
      obtain(file, hub, previous, copy.folder / file.path);
      if (file.path == "config.json") read_model_config(copy.folder);  // Refuse before fetching gigabytes.
    }
    write_manifest(manifest_of(name_), wanted);
    fs::remove(pending_manifest_of(name_));
    if (previous) remove_if_unused(root_, *previous);
    return copy;
  }

 private:
  LocalCopy stored(const Manifest& manifest) const {
    return {root_ / folder_name(manifest.files), manifest.files};
  }

  void note_pending(const Manifest& wanted) const {
    const auto abandoned = read_manifest(pending_manifest_of(name_));
    if (abandoned == wanted) return;
    write_manifest(pending_manifest_of(name_), wanted);
    if (abandoned) remove_if_unused(root_, *abandoned);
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
    // Where a disk has no links, the cache keeps the files in its snapshots.
    std::vector<Path> candidates = {cache_ / "blobs" / file.stamp};
    std::error_code error;
    for (const auto& snapshot : fs::directory_iterator(cache_ / "snapshots", error)) {
      if (!fs::is_symlink(snapshot.path() / file.path, error))
        candidates.push_back(snapshot.path() / file.path);
    }
    return std::ranges::any_of(candidates, [&](const Path& cached) {
      return has_size(cached, file.size) && has_checksum(cached, file.stamp) && link(cached, destination);
    });
  }

  const HubName& name_;
  Wanted wanted_;
  Path root_;
  Path cache_;
};

}  // namespace

Path repository_folder(const HubName& name) { return ruddle_home() / "hub" / name.repository; }

Path manifest_of(const HubName& name) {
  return repository_folder(name) / fmt::format("{}.json", name.quant.empty() ? "default" : name.quant);
}

Path pending_manifest_of(const HubName& name) {
  return manifest_of(name).replace_extension(kPendingExtension);
}

bool is_manifest(const Path& path) {
  return path.extension() == ".json" || path.extension() == kPendingExtension;
}

void remove_if_unused(const Path& repository, const Manifest& old) {
  for (const auto& entry : fs::directory_iterator(repository)) {
    if (entry.is_regular_file() && read_manifest(entry.path()) == old) return;
  }
  const Path folder = repository / folder_name(old.files);
  std::error_code error;
  fs::remove_all(folder, error);
  if (error) log_warning("can't remove {}: {}; delete it yourself", folder.string(), error.message());
}

std::optional<LocalCopy> stored_copy(const HubName& name) {
  const auto manifest = read_manifest(manifest_of(name));
  if (!manifest) return std::nullopt;
  LocalCopy copy{repository_folder(name) / folder_name(manifest->files), manifest->files};
  return is_whole(copy) ? std::optional(std::move(copy)) : std::nullopt;
}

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
    select_files(name, wanted, hub->files());  // The file may have left the hub, or have namesakes there.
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
  try {
    HubClient hub(name.repository, /*in_a_hurry=*/offline.has_value());
    if (offline && offline->files == select_model(name, hub.files())) return std::nullopt;
    return hub;
  } catch (const Error&) {
    if (!offline) throw;
    return std::nullopt;
  }
}

}  // namespace ruddle
