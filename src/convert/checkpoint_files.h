// Which files of a Hugging Face folder make up its model.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"

namespace ruddle {

// Whether conversion may read the file at this path, which is relative to the folder and has forward slashes.
bool is_checkpoint_file(std::string_view relative_path);
// Those that `folder` holds, sorted.
std::vector<std::string> checkpoint_files_in(const Path& folder);

// The name that people know a folder's model by.
std::string checkpoint_name(const Path& folder);

}  // namespace ruddle
