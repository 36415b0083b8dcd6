#pragma once

#include <atomic>
#include <optional>
#include <string>

namespace ruddle {

// Also gives an empty value, for the variables of libraries that tell the two apart.
std::optional<std::string> exact_environment_variable(const char* name);

// An empty variable counts as unset, as `VAR= command` is how people switch one off.
inline std::optional<std::string> environment_variable(const char* name) {
  std::optional<std::string> value = exact_environment_variable(name);
  return value == "" ? std::nullopt : value;
}

// Set when Ruddle is a library in someone else's process, whose variables it must leave alone.
inline std::atomic<bool> is_guest = false;

// For libraries that read a variable as they start. Call these before other threads read the environment.
void set_environment_variable(const char* name, const char* value);
void unset_environment_variable(const char* name);

}  // namespace ruddle
