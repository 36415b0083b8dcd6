#include "quant/quantize.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/error.h"
#include "quant/fitted_blocks.h"

namespace ruddle {
namespace {

constexpr float kLargestHalf = 65504;
constexpr float kLargestBFloat16 = 0x1.FEp127F;
constexpr float kJustUnderHalf = 0x1.FFFFFEp-2F;
constexpr int kLargestQ8Code = 127;

void encode(const float* value, BlockF32& block) { block.value = *value; }
void encode(const float* value, BlockF16& block) { block.value = to_half(*value); }
void encode(const float* value, BlockBF16& block) { block.value = to_bfloat16(*value); }

void encode(const float* values, BlockQ8_0& block) {
  float largest = 0;
  for (int i = 0; i < BlockQ8_0::kWeights; ++i) largest = std::max(largest, std::abs(values[i]));
  const float step = largest / kLargestQ8Code;
  const float inverse = std::isnormal(step) ? 1 / step : 0;
  block.step = to_half(step);
  for (int i = 0; i < BlockQ8_0::kWeights; ++i) {
    // The same as std::round, which is a library call for each value on plain x86-64.
    const float scaled = values[i] * inverse;
    block.codes[i] = static_cast<int8_t>(scaled + std::copysign(kJustUnderHalf, scaled));
  }
}

template <class Block>
concept Encodable = requires(const float* values, Block block) { encode(values, block); };

}  // namespace

bool is_encodable(WeightType type) {
  return visit_format(type, []<class Block>() { return Encodable<Block> || kIsFitted<Block>; });
}

float largest_encodable(WeightType type) {
  if (type == WeightType::kF32) return std::numeric_limits<float>::max();
  if (type == WeightType::kBF16) return kLargestBFloat16;
  return type == WeightType::kQ8_0 ? kLargestHalf * kLargestQ8Code : kLargestHalf;
}

void quantize(WeightType type, std::span<const float> values, std::byte* blocks,
              std::span<const float> importance) {
  visit_format(type, [&]<class Block>() {
    RUDDLE_INVARIANT(values.size() % Block::kWeights == 0 &&
                     (importance.empty() || importance.size() == values.size()));
    if constexpr (Encodable<Block>) {
      auto* block = reinterpret_cast<Block*>(blocks);
      for (size_t first = 0; first < values.size(); first += Block::kWeights)
        encode(&values[first], *block++);
    } else {
      encode_fitted(type, values, importance, blocks);
    }
  });
}

}  // namespace ruddle
