#pragma once

#include "base/environment.h"
#include "base/error.h"
#include "base/file.h"

namespace ruddle {

// The folder of the model store and the caches: RUDDLE_HOME, or the platform's default.
inline Path ruddle_home() {
  if (const auto folder = environment_variable("RUDDLE_HOME")) return *folder;
  return user_cache_folder() / "ruddle";
}

inline void create_folder_in_home(const Path& folder) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error)
    fail("can't create {}: {}; set RUDDLE_HOME to a writable folder", folder.string(), error.message());
}

}  // namespace ruddle
