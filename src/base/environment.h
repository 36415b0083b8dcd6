#pragma once

#include <optional>
#include <string>

namespace ruddle {

// An empty variable counts as unset, as `VAR= command` is how people switch one off.
std::optional<std::string> environment_variable(const char* name);

// Also gives an empty value, for the variables of libraries that tell the two apart.
std::optional<std::string> exact_environment_variable(const char* name);

// For libraries that read a variable as they start. Call these before other threads read the environment.
void set_environment_variable(const char* name, const char* value);
void unset_environment_variable(const char* name);

}  // namespace ruddle
