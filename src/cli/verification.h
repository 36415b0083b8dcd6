// `convert --verify`: how far each converted file's predictions are from its source's.
#pragma once

#include <span>
#include <string>

#include "base/file.h"

namespace ruddle::cli {

// Runs both on the best device, and prints a line for each result. `exact` is the source in a type that loses
// nothing. Without a text, a short built-in one is used.
void verify_conversions(const Path& exact, std::span<const Path> results, std::string text);

}  // namespace ruddle::cli
