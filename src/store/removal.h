#pragma once

#include <string>
#include <vector>

namespace ruddle {

// Removes nothing unless Ruddle's own store holds every one of them.
void remove_models(const std::vector<std::string>& names);

}  // namespace ruddle
