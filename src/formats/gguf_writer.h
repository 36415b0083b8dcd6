#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "base/file.h"
#include "formats/metadata.h"
#include "quant/weight_type.h"

namespace ruddle {

// Streams one GGUF version 3 file, which appears only on commit().
class GgufWriter {
 public:
  struct Tensor {
    std::string name;
    WeightType type = WeightType::kF32;
    std::vector<uint64_t> shape;  // The length of a row comes first.

    uint64_t bytes() const;
  };

  // Leaves out keys that describe another file's layout: split.* and general.alignment.
  GgufWriter(Path path, const Metadata& metadata, std::span<const Tensor> tensors);

  // The tensors' data, in order. A piece must not run from one tensor into the next.
  void write(std::span<const std::byte> piece);
  void commit();

 private:
  void pad();

  OutputFile file_;
  std::vector<uint64_t> unwritten_;  // Bytes, for each tensor.
  size_t current_ = 0;
};

// The file that a GgufWriter would write, without its tensors' data.
struct GgufLayout {
  std::string header;
  uint64_t file_bytes = 0;
};

GgufLayout lay_out_gguf(const Metadata& metadata, std::span<const GgufWriter::Tensor> tensors);

}  // namespace ruddle
