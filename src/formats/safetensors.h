#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "base/mapped_file.h"

namespace ruddle {

struct Safetensor {
  std::string dtype;                // "BF16"
  std::vector<uint64_t> shape;      // The length of a row comes last.
  std::span<const std::byte> data;  // Not always aligned.
};

using SafetensorMap = std::map<std::string, Safetensor, std::less<>>;

// `name` is for messages.
SafetensorMap parse_safetensors(std::span<const std::byte> file, const std::string& name);

// The weights of a Hugging Face folder: model.safetensors, or the shards that its index lists.
class Safetensors {
 public:
  explicit Safetensors(const Path& folder);

  const SafetensorMap& tensors() const { return tensors_; }

 private:
  std::vector<MappedFile> files_;
  SafetensorMap tensors_;
};

}  // namespace ruddle
