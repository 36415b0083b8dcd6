#pragma once

#include <string>
#include <vector>

namespace ruddle::cli {

// All that `ruddle` does. The arguments start with the program's name. Returns the exit status.
int run_command_line(std::vector<std::string> arguments);

}  // namespace ruddle::cli
