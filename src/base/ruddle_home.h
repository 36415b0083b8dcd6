#pragma once

#include "base/environment.h"
#include "base/file.h"

namespace ruddle {

// The folder of the model store and the caches: RUDDLE_HOME, or the platform's default.
inline Path ruddle_home() {
  if (const auto folder = environment_variable("RUDDLE_HOME")) return *folder;
  return user_cache_folder() / "ruddle";
}

}  // namespace ruddle
