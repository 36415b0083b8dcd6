// The last step of converting and of quantizing: giving tensors their types, and writing them.
#pragma once

#include <span>
#include <vector>

#include "convert/tensor_encoder.h"
#include "convert/type_mix.h"

namespace ruddle {

struct EncodingOptions {
  MixOptions mixing;
  Path importance;           // Empty for none.
  bool dry_run = false;      // Only logs the size.
  uint64_t shard_bytes = 0;  // As in GgufWriter.
  int threads = 0;           // 0 chooses.
};

// Sets the targets' types, and names the mix in the metadata.
void choose_types(const TypeMix& mix, const EncodingOptions& options, Metadata& metadata,
                  std::span<TensorConversion> tensors);

std::vector<GgufWriter::Tensor> targets_of(std::span<const TensorConversion> tensors);

// Logs the size first. Returns the files written.
std::vector<Path> write_model(const Path& output, Metadata metadata,
                              std::span<const TensorConversion> tensors, const EncodingOptions& options);

}  // namespace ruddle
