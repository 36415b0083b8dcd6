// Every tensor type that upstream GGUF defines, including those that Ruddle can only describe.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace ruddle {

struct TensorType {
  uint32_t id;
  std::string_view name;
  uint32_t block_weights;
  uint32_t block_bytes;
};

// Null for an id that is retired or unassigned upstream. Forks use those, and disagree on their meaning.
const TensorType* find_tensor_type(uint32_t id);

// general.file_type names a file's mix of types: 15 is "Q4_K_M".
std::optional<std::string_view> file_type_name(int64_t id);
std::optional<int64_t> file_type_id(std::string_view name);

}  // namespace ruddle
