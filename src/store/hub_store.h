// Keeps the store's copy of a repository's files up to date.
#pragma once

#include <vector>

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

}  // namespace ruddle
