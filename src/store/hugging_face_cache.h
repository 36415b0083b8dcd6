// The files that Hugging Face's own tools keep on this machine. Ruddle only reads them.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "store/hub_selection.h"

namespace ruddle {

Path hugging_face_home();
// Where all repositories are cached, and one of them.
Path hugging_face_cache();
Path hugging_face_cache_of(const std::string& repository);

// All files of each revision, the main branch first.
std::vector<LocalCopy> cached_snapshots(const std::string& repository);
// Fails, naming the file, if one of those selected from a snapshot is gone, or a checkpoint lacks one.
void check_cached_files(const LocalCopy& copy);
// Empty unless some revision has it whole.
std::optional<LocalCopy> cached_copy(const HubName& name, Wanted wanted);

}  // namespace ruddle
