// The layout of one GGUF file.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "formats/gguf.h"

namespace ruddle {

inline constexpr std::string_view kGgufMagic = "GGUF";
inline constexpr uint64_t kGgufDefaultAlignment = 32;

struct GgufHeader {
  uint32_t version = 0;
  Metadata metadata;
  std::vector<GgufTensor> tensors;  // Their data lies inside the file, aligned, without gaps or overlaps.
};

// `name` is for messages.
GgufHeader parse_gguf(std::span<const std::byte> file, std::string_view name);
// From the start of a file. Empty if the header goes on beyond that.
std::optional<uint64_t> gguf_header_size(std::span<const std::byte> start, std::string_view name);

// Calls visitor.operator()<Stored>() with the C++ type in which a number of `type` is stored.
template <class Visitor>
void visit_number_type(ValueType type, Visitor&& visitor) {
  switch (type) {
    case ValueType::kBool:
    case ValueType::kUint8:
      return visitor.template operator()<uint8_t>();
    case ValueType::kInt8:
      return visitor.template operator()<int8_t>();
    case ValueType::kUint16:
      return visitor.template operator()<uint16_t>();
    case ValueType::kInt16:
      return visitor.template operator()<int16_t>();
    case ValueType::kUint32:
      return visitor.template operator()<uint32_t>();
    case ValueType::kInt32:
      return visitor.template operator()<int32_t>();
    case ValueType::kUint64:
      return visitor.template operator()<uint64_t>();
    case ValueType::kInt64:
      return visitor.template operator()<int64_t>();
    case ValueType::kFloat32:
      return visitor.template operator()<float>();
    default:
      RUDDLE_INVARIANT(type == ValueType::kFloat64);
      return visitor.template operator()<double>();
  }
}

}  // namespace ruddle
