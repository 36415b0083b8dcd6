#pragma once

#include <vector>

#include "base/environment.h"
#include "base/file.h"

namespace ruddle {

// Where Ollama may keep its models: OLLAMA_MODELS, or else this user's folder and that of the system's
// service.
inline std::vector<Path> ollama_folders() {
  if (const auto folder = environment_variable("OLLAMA_MODELS")) return {*folder};
  if (kOnWindows) return {home_folder() / ".ollama" / "models"};
  std::vector<Path> folders;
  if (environment_variable("HOME")) folders.push_back(home_folder() / ".ollama" / "models");
  folders.emplace_back("/usr/share/ollama/.ollama/models");
  return folders;
}

}  // namespace ruddle
