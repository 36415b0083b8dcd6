// Writes a GGUF file again, with other types.
#pragma once

#include "convert/type_mix.h"
#include "formats/gguf.h"

namespace ruddle {

struct QuantizeOptions {
  TypeMix mix;
  MixOptions mixing;
  Path importance;  // Empty for none.
  bool allow_requantize = false;
  bool dry_run = false;      // Only logs the size.
  uint64_t shard_bytes = 0;  // As in GgufWriter.
  int threads = 0;
};

// Returns the files written.
std::vector<Path> quantize_file(const Gguf& source, const Path& output, QuantizeOptions options);

}  // namespace ruddle
