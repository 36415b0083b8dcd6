// The flags that `convert` and `quantize` share.
#pragma once

#include "cli/command_line.h"
#include "convert/encoding.h"

namespace ruddle::cli {

void add_encoding_flags(CommandLine& line, EncodingOptions& options);

void log_written(std::span<const Path> files);

}  // namespace ruddle::cli
