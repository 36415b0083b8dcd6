#pragma once

#include <optional>
#include <string>

namespace ruddle {

// An empty variable counts as unset, as `VAR= command` is how people switch one off.
std::optional<std::string> environment_variable(const char* name);

}  // namespace ruddle
