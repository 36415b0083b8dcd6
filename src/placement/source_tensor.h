#pragma once

#include <string_view>

#include "ops/program.h"

namespace ruddle {

// The file's tensor that a weight is, or is computed from, as "blk.0.attn_kv_b.weight.keys" is.
inline std::string_view source_tensor_name(const Weight& weight) {
  constexpr std::string_view kEnd = ".weight";
  const std::string_view name = weight.name;
  const size_t end = name.rfind(kEnd);
  return end == std::string_view::npos ? name : name.substr(0, end + kEnd.size());
}

}  // namespace ruddle
