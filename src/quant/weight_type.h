// The weight formats as run-time values.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "quant/blocks.h"

namespace ruddle {

struct WeightFormat {
  WeightType type;
  std::string_view name;  // "Q4_K"
  int block_weights;
  int block_bytes;
  bool quantized;
  int scale_span;  // Weights that share a scale.
};

std::span<const WeightFormat> weight_formats();
const WeightFormat& weight_format(WeightType type);
// Empty for a GGUF type id that Ruddle doesn't run.
std::optional<WeightType> weight_type_from_id(uint32_t id);

// `weights` must be a whole number of blocks.
size_t row_bytes(WeightType type, size_t weights);
void dequantize(WeightType type, const std::byte* blocks, std::span<float> out);

}  // namespace ruddle
