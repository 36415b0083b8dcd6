// The folders of the store.
#pragma once

#include <string>
#include <vector>

#include "base/file.h"

namespace ruddle {

// Sorted. Empty for a file, or a folder that isn't there.
std::vector<Path> entries_of(const Path& folder);

// The files of `folder` that cached_conversion makes for a type, or for none.
std::vector<Path> conversion_files(const Path& folder, const std::string& quant);

// Creates the folder, and locks it against other processes.
FileLock lock_store_folder(const Path& folder);

}  // namespace ruddle
