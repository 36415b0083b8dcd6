#include "store/folders.h"

#include <algorithm>

#include "base/ascii.h"
#include "base/ruddle_home.h"

namespace ruddle {

std::vector<Path> entries_of(const Path& folder) {
  std::vector<Path> entries;
  if (!std::filesystem::is_directory(folder)) return entries;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) entries.push_back(entry.path());
  std::ranges::sort(entries);
  return entries;
}

std::vector<Path> conversion_files(const Path& folder, const std::string& quant) {
  const std::string stem = quant.empty() ? "MODEL" : "MODEL-" + quant;
  std::vector<Path> files = entries_of(folder);
  std::erase_if(files, [&](const Path& file) { return ascii_uppercase(file.stem().string()) != stem; });
  return files;
}

FileLock lock_store_folder(const Path& folder) {
  create_folder_in_home(folder);
  return FileLock(folder / "lock");
}

}  // namespace ruddle
