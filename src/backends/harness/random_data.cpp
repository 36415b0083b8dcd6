#include "backends/harness/random_data.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <utility>

namespace ruddle::harness {
namespace {

constexpr float kUniformWidth = 3.46F;  // Of a uniform distribution with deviation 1.
constexpr int kSampleStride = 17;       // Meets each scale of a block once.

void set_value(float& stored, float value) { stored = value; }
void set_value(Half& stored, float value) { stored = to_half(value); }
void set_value(BFloat16& stored, float value) { stored = to_bfloat16(value); }

template <class Block>
void set_step(Block& block, float step) {
  block.step = to_half(step);
}
void set_step(BlockIQ1_M& block, float step) {
  for (int i = 0; i < 4; ++i)
    block.factors[i] = (block.factors[i] & 0xFFF) | (to_half(step).bits >> (4 * i)) << 12;
}

// Replaces a block's floating-point fields, where random bits could be NaN or absurdly large.
template <class Block>
void set_floats(Block& block, float deviation, RandomData& random) {
  if constexpr (!Block::kQuantized) {
    set_value(block.value, deviation * random.normal());
  } else {
    const float range = deviation * kUniformWidth * random.uniform(0.5F, 1.5F);
    const float step = range / (1 << Block::kBits);
    const float centre = range * random.uniform(0.4F, 0.6F);
    const float sign = random.below(2) == 0 ? 1 : -1;
    if constexpr (std::is_same_v<Block, BlockMXFP4>) {
      block.exponent = static_cast<uint8_t>(128 + std::lround(std::log2(range / 20)));
    } else if constexpr (HasGrid<Block> || std::is_same_v<Block, BlockIQ4_XS> ||
                         std::is_same_v<Block, BlockQ3_K>) {
      set_step(block, 1);
      float squares = 0;
      for (int i = 0; i < Block::kWeights; i += kSampleStride)
        squares += weight_at(block, i) * weight_at(block, i);
      set_step(block,
               sign * range / kUniformWidth / std::sqrt(1 + squares * kSampleStride / Block::kWeights));
    } else if constexpr (std::is_same_v<Block, BlockQ2_K>) {
      block.step = to_half(step / 8);
      block.minimum_step = to_half(centre / 10);
    } else if constexpr (requires { block.scales.minimum_step; }) {
      block.scales.step = to_half(step / 48);
      block.scales.minimum_step = to_half(centre / 48);
    } else if constexpr (requires { block.scales; }) {
      block.step = to_half(sign * step / 74);
    } else if constexpr (Block::kHasOffset) {
      block.step = to_half(step);
      block.minimum = to_half(-centre);
    } else {
      block.step = to_half(sign * step);
    }
  }
}

}  // namespace

// SplitMix64.
uint64_t RandomData::bits() {
  uint64_t mixed = state_ += 0x9E3779B97F4A7C15;
  mixed = (mixed ^ (mixed >> 30)) * 0xBF58476D1CE4E5B9;
  mixed = (mixed ^ (mixed >> 27)) * 0x94D049BB133111EB;
  return mixed ^ (mixed >> 31);
}

int RandomData::below(int bound) { return static_cast<int>(bits() % bound); }

float RandomData::uniform(float low, float high) {
  return low + (high - low) * static_cast<float>(bits() >> 40) * 0x1p-24F;
}

// The sum of four uniform values is close enough, and needs no library function.
float RandomData::normal() {
  const uint64_t word = bits();
  const uint64_t sum = (word & 0xFFFF) + (word >> 16 & 0xFFFF) + (word >> 32 & 0xFFFF) + (word >> 48);
  return (static_cast<float>(sum) * 0x1p-16F - 2) * kUniformWidth / 2;
}

std::vector<float> RandomData::normals(size_t count, float deviation) {
  std::vector<float> values(count);
  for (float& value : values) value = deviation * normal();
  return values;
}

void RandomData::fill_exact(std::span<float> values, float size) {
  constexpr int kRun = 32;
  const float step = size * uniform(0.5F, 1.5F) / 73;
  for (float& value : values) value = step * static_cast<float>(below(255) - 127);
  for (size_t first = 0; first < values.size(); first += kRun) {
    float& peak = values[first + below(std::min<int>(kRun, values.size() - first))];
    peak = std::copysign(127 * step, peak);
  }
}

std::vector<PageId> RandomData::shuffled_pages(int count) {
  std::vector<PageId> pages(count);
  std::iota(pages.begin(), pages.end(), 0);
  for (int i = count - 1; i > 0; --i) std::swap(pages[i], pages[below(i + 1)]);
  return pages;
}

Weight RandomData::weight(WeightType type, int rows, int columns, float deviation) {
  std::vector<std::byte> bytes(row_bytes(type, columns) * rows);
  for (size_t at = 0; at < bytes.size(); at += sizeof(uint64_t)) {
    const uint64_t word = bits();
    std::memcpy(&bytes[at], &word, std::min(sizeof word, bytes.size() - at));
  }
  visit_format(type, [&]<class Block>() {
    for (Block& block : std::span(reinterpret_cast<Block*>(bytes.data()), bytes.size() / sizeof(Block))) {
      set_floats(block, deviation, *this);
    }
  });
  return keep(type, rows, columns, std::move(bytes));
}

Weight RandomData::matrix(WeightType type, int rows, int columns) {
  return weight(type, rows, columns, 1 / std::sqrt(static_cast<float>(columns)));
}

RmsNorm RandomData::norm(int width) {
  std::vector<float> values(width);
  for (float& value : values) value = uniform(0.5F, 1.5F);
  return {weight_from(values, width), 1e-5F};
}

Weight RandomData::weight_from(std::span<const float> values, int columns) {
  const auto bytes = std::as_bytes(values);
  return keep(WeightType::kF32, static_cast<int>(values.size()) / columns, columns,
              {bytes.begin(), bytes.end()});
}

Weight RandomData::copy_of(const Weight& original) {
  return keep(original.type, original.rows, original.columns,
              {original.data, original.data + original.bytes()});
}

Weight RandomData::keep(WeightType type, int rows, int columns, std::vector<std::byte> bytes) {
  tensors_.push_back(std::move(bytes));
  return {"tensor" + std::to_string(tensors_.size()), type, rows, columns, tensors_.back().data()};
}

}  // namespace ruddle::harness
