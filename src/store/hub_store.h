// Keeps the store's copy of a repository's files up to date.
#pragma once

#include <optional>
#include <vector>

#include "store/hub_client.h"
#include "store/hub_selection.h"

namespace ruddle {

struct LocalCopy {
  Path folder;
  std::vector<FileRecord> files;  // As selected.
};

// RUDDLE_HOME/hub/OWNER/NAME
Path repository_folder(const HubName& name);

enum class Wanted { kModel, kCheckpoint };

// Downloads only what neither the store nor Hugging Face's cache has. Without the hub, falls back on those.
LocalCopy fetch_from_hub(const HubName& name, Wanted wanted);

// The hub, if fetch_from_hub would have to add a model's files to the store. Changes nothing.
std::optional<HubClient> hub_if_download_is_due(const HubName& name);

}  // namespace ruddle
