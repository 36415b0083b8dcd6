#include "quant/weight_type.h"

#include <algorithm>
#include <array>

#include "base/error.h"

namespace ruddle {
namespace {

template <class Block>
constexpr WeightFormat format_of(WeightType type, std::string_view name) {
  return {type, name, Block::kWeights, sizeof(Block), Block::kQuantized, Block::kScaleSpan};
}

constexpr std::array kFormats = {
#define RUDDLE_ROW(name, id) format_of<Block##name>(WeightType::k##name, #name),
    RUDDLE_WEIGHT_FORMATS(RUDDLE_ROW)
#undef RUDDLE_ROW
};

}  // namespace

std::span<const WeightFormat> weight_formats() { return kFormats; }

const WeightFormat& weight_format(WeightType type) {
  const auto* found = std::ranges::find(kFormats, type, &WeightFormat::type);
  RUDDLE_INVARIANT(found != kFormats.end());
  return *found;
}

std::optional<WeightType> weight_type_from_id(uint32_t id) {
  for (const WeightFormat& format : kFormats) {
    if (static_cast<uint32_t>(format.type) == id) return format.type;
  }
  return std::nullopt;
}

size_t row_bytes(WeightType type, size_t weights) {
  const WeightFormat& format = weight_format(type);
  RUDDLE_INVARIANT(weights % format.block_weights == 0);
  return weights / format.block_weights * format.block_bytes;
}

void dequantize(WeightType type, const std::byte* blocks, std::span<float> out) {
  visit_format(type, [&]<class Block>() {
    const auto* block = reinterpret_cast<const Block*>(blocks);
    for (size_t first = 0; first < out.size(); first += Block::kWeights, ++block) {
      for (int i = 0; i < Block::kWeights; ++i) out[first + i] = weight_at(*block, i);
    }
  });
}

}  // namespace ruddle
