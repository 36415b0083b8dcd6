#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/mapped_file.h"
#include "formats/json_value.h"
#include "quant/weight_type.h"

namespace ruddle {

struct Safetensor {
  std::string dtype;                // "BF16"
  std::vector<uint64_t> shape;      // The length of a row comes last.
  std::span<const std::byte> data;  // Not always aligned.

  bool has_shape(std::span<const int> expected) const;
  // Empty unless it is F32, F16 or BF16.
  std::optional<WeightType> float_type() const;
};

using SafetensorMap = std::map<std::string, Safetensor, std::less<>>;

// `name` is for messages.
SafetensorMap parse_safetensors(std::span<const std::byte> file, const std::string& name);
// From the start of a file. Empty if the header goes on beyond that.
std::optional<uint64_t> safetensors_header_size(std::span<const std::byte> start, std::string_view name);
// The file names in a model.safetensors.index.json.
std::set<std::string> shards_in_index(const JsonValue& index);

// The weights of a Hugging Face folder: model.safetensors, or the shards that its index lists.
class Safetensors {
 public:
  explicit Safetensors(const Path& folder);
  explicit Safetensors(std::vector<MappedFile> shards);

  const SafetensorMap& tensors() const { return tensors_; }

 private:
  void add_shard(MappedFile shard);

  std::vector<MappedFile> files_;
  SafetensorMap tensors_;
};

}  // namespace ruddle
