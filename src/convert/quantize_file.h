// Writes a GGUF file again, with other types.
#pragma once

#include "convert/encoding.h"
#include "formats/gguf.h"

namespace ruddle {

struct QuantizeOptions {
  TypeMix mix;
  EncodingOptions encoding;
  bool allow_requantize = false;
};

// Returns the files written.
std::vector<Path> quantize_file(const Gguf& source, const Path& output, const QuantizeOptions& options);

}  // namespace ruddle
