#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace ruddle {

// Text from a file or a request, made safe for one line of a message or a terminal.
std::string printable(std::string_view text, size_t max_bytes = 120);

}  // namespace ruddle
