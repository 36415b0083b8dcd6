// `convert --verify`: how far each converted file's predictions are from its source's.
#pragma once

#include <span>
#include <string>

#include "convert/convert.h"

namespace ruddle::cli {

// Runs the source and each result on the best device, and prints a line for each result. For that the source
// is converted in its own type, to a temporary file beside them. Without a text, a short built-in one is
// used.
void verify_conversions(const Path& source, const ConvertOptions& options, std::span<const Path> results,
                        std::string_view text);

}  // namespace ruddle::cli
