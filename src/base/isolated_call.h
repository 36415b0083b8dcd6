#pragma once

#include <functional>
#include <string>

namespace ruddle {

// Runs `work` in a copy of this process, so that the libraries it opens, the variables it sets and a crash
// leave no trace here. Returns its text, and fails if it threw or crashed. Where the system grants no second
// process, it runs in this one.
std::string call_isolated(const std::function<std::string()>& work);

}  // namespace ruddle
