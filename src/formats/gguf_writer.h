#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <string>
#include <vector>

#include "base/file.h"
#include "formats/metadata.h"
#include "quant/weight_type.h"

namespace ruddle {

// Streams one GGUF version 3 file, or its shards, which appear only on commit().
class GgufWriter {
 public:
  struct Tensor {
    std::string name;
    WeightType type = WeightType::kF32;
    std::vector<uint64_t> shape;  // The length of a row comes first.

    uint64_t bytes() const;
  };

  // Leaves out keys that describe another file's layout: split.* and general.alignment. If the model is
  // larger than a positive `shard_bytes`, it is split between tensors into files named after the path.
  GgufWriter(const Path& path, const Metadata& metadata, std::span<const Tensor> tensors,
             uint64_t shard_bytes = 0);

  const std::vector<Path>& paths() const { return paths_; }

  // The tensors' data, in order. A piece must not run from one tensor into the next.
  void write(std::span<const std::byte> piece);
  void commit();

 private:
  struct Unwritten {
    OutputFile* file;
    uint64_t bytes;
  };

  std::vector<Path> paths_;
  std::deque<OutputFile> files_;
  std::vector<Unwritten> unwritten_;  // For each tensor.
  size_t current_ = 0;
};

// The file that a GgufWriter would write, without its tensors' data.
struct GgufLayout {
  std::string header;
  uint64_t file_bytes = 0;
};

GgufLayout lay_out_gguf(const Metadata& metadata, std::span<const GgufWriter::Tensor> tensors);

}  // namespace ruddle
