#include "base/environment.h"

#include <cstdlib>

namespace ruddle {

std::optional<std::string> exact_environment_variable(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr) return std::nullopt;
  return value;
}

void set_environment_variable(const char* name, const char* value) { setenv(name, value, 1); }

void unset_environment_variable(const char* name) { unsetenv(name); }

}  // namespace ruddle
