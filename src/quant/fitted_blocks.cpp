#include "quant/fitted_blocks.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "base/cpu_features.h"
#include "base/error.h"
#include "quant/group_fit.h"

namespace ruddle {
namespace {

using namespace fit;

// What is encoded at a time: one large block, or eight small ones.
constexpr int kStretch = 256;
using Codes = std::array<int, kStretch>;

template <class Block>
using GroupsOf = Groups<Block::kScaleSpan, Block::kHasOffset ? 0 : -(1 << (Block::kBits - 1)),
                        (1 << (Block::kHasOffset ? Block::kBits : Block::kBits - 1)) - 1,
                        !Block::kHasOffset            ? Offset::kNone
                        : Block::kWeights == kStretch ? Offset::kNotPositive
                                                      : Offset::kAny>;

// As stored, so counted from 0.
template <class Block>
RUDDLE_INLINE void write_codes(const GroupsOf<Block>& groups, const Line& line, int* codes) {
  const Lanes inverse = ratio(1, line.scale);
  for (int i = 0; i < Block::kScaleSpan; ++i) {
    const Lanes code = groups.code(i, line, inverse) + (Block::kHasOffset ? 0 : 1 << (Block::kBits - 1));
    for (int lane = 0; lane < kLanes; ++lane)
      codes[lane * Block::kScaleSpan + i] = static_cast<int>(code[lane]);
  }
}

// The inverse of nibble_at().
RUDDLE_INLINE void pack_nibbles(const int* codes, int count, int span, uint8_t* bytes) {
  for (int first = 0; first < count; first += 2 * span) {
    for (int i = 0; i < span; ++i)
      bytes[first / 2 + i] = (codes[first + i] & 15) | (codes[first + span + i] & 15) << 4;
  }
}

RUDDLE_INLINE Half finite_half(float value) { return to_half(std::clamp(value, -65504.0F, 65504.0F)); }
RUDDLE_INLINE float as_stored(float value) { return to_float(finite_half(value)); }
RUDDLE_INLINE float sum_of(const Lanes& lanes) {
  float sum = 0;
  for (int lane = 0; lane < kLanes; ++lane) sum += lanes[lane];
  return sum;
}

template <class Block>
  requires(Block::kWeights < kStretch)
RUDDLE_INLINE void encode(const float* values, const float* importance, Block* blocks) {
  const GroupsOf<Block> groups(values, importance);
  Line line = groups.best_line();
  for (int lane = 0; lane < kLanes; ++lane) {
    line.scale[lane] = as_stored(line.scale[lane]);
    line.offset[lane] = as_stored(line.offset[lane]);
  }
  Codes codes;
  write_codes<Block>(groups, line, codes.data());
  for (int lane = 0; lane < kLanes; ++lane) {
    Block& block = blocks[lane];
    const int* own = &codes[lane * Block::kWeights];
    block.step = to_half(line.scale[lane]);
    if constexpr (Block::kHasOffset) block.minimum = to_half(line.offset[lane]);
    pack_nibbles(own, Block::kWeights, 16, block.low);
    if constexpr (Block::kBits == 5) {
      for (int i = 0; i < Block::kWeights; ++i) block.high[i / 8] |= (own[i] >> 4) << i % 8;
    }
  }
}

RUDDLE_INLINE Line line_of(const Line& factors, float step, float minimum_step) {
  return {factors.scale * step, -factors.offset * minimum_step};
}

// Q4_K and Q5_K. A group's line is step * factor and -minimum_step * factor, with factors of 6 bits.
template <class Block>
  requires(Block::kWeights == kStretch && Block::kHasOffset)
RUDDLE_INLINE void encode(const float* values, const float* importance, Block* block) {
  constexpr float kMostFactor = 63;
  const GroupsOf<Block> groups(values, importance);
  const Line ideal = groups.best_line();
  float step = as_stored(__builtin_reduce_max(ideal.scale) / kMostFactor);
  float minimum_step = as_stored(__builtin_reduce_max(-ideal.offset) / kMostFactor);

  // The nearest factors aren't always the best pair.
  const Lanes scale_factor = ratio(ideal.scale, step), minimum_factor = ratio(-ideal.offset, minimum_step);
  typename GroupsOf<Block>::Best best = {.error = INFINITY};
  Line factors;
  constexpr float kChanges[][2] = {{0, 0}, {1, 1}, {-1, -1}, {0, 1}, {0, -1}};
  for (const auto [scale_change, minimum_change] : kChanges) {
    const Line tried = {nearest_within(scale_factor + scale_change, 0, kMostFactor),
                        nearest_within(minimum_factor + minimum_change, 0, kMostFactor)};
    factors = choose(groups.try_line(line_of(tried, step, minimum_step), best), tried, factors);
  }

  // Least squares for the two steps, given the factors and the codes.
  const Sums sums = groups.sums(best.line);
  const double a = sum_of(factors.scale * factors.scale * sums.code_squared);
  const double b = -sum_of(factors.scale * factors.offset * sums.code);
  const double c = sum_of(factors.offset * factors.offset * groups.total_weight());
  const double x = sum_of(factors.scale * sums.code_by_value),
               y = -sum_of(factors.offset * groups.total_value());
  if (const double determinant = a * c - b * b; determinant > 0) {
    const float new_step = as_stored(static_cast<float>((c * x - b * y) / determinant));
    const float new_minimum_step = as_stored(static_cast<float>((a * y - b * x) / determinant));
    if (sum_of(groups.error(line_of(factors, new_step, new_minimum_step))) < sum_of(best.error)) {
      step = new_step;
      minimum_step = new_minimum_step;
    }
  }

  block->scales.step = to_half(step);
  block->scales.minimum_step = to_half(minimum_step);
  uint8_t* packed = block->scales.packed;
  for (int which = 0; which < 2; ++which) {
    const Lanes& fields = which == 0 ? factors.scale : factors.offset;
    for (int group = 0; group < 4; ++group) {
      const auto first = static_cast<int>(fields[group]), second = static_cast<int>(fields[group + 4]);
      packed[4 * which + group] = first | (second >> 4) << 6;
      packed[8 + group] |= (second & 15) << (4 * which);
    }
  }
  Codes codes;
  write_codes<Block>(groups, line_of(factors, step, minimum_step), codes.data());
  pack_nibbles(codes.data(), kStretch, 32, block->low);
  if constexpr (Block::kBits == 5) {
    for (int i = 0; i < kStretch; ++i) block->high[i % 32] |= (codes[i] >> 4) << i / 32;
  }
}

// Sixteen groups, whose scales are step * a signed byte.
RUDDLE_INLINE void encode(const float* values, const float* importance, BlockQ6_K* block) {
  constexpr int kHalf = kStretch / 2;
  const GroupsOf<BlockQ6_K> halves[] = {
      {values, importance}, {values + kHalf, importance != nullptr ? importance + kHalf : nullptr}};
  const Lanes ideal[] = {halves[0].best_line().scale, halves[1].best_line().scale};
  const float high = __builtin_reduce_max(larger(ideal[0], ideal[1]));
  const float low = __builtin_reduce_min(smaller(ideal[0], ideal[1]));
  const float step = as_stored((high > -low ? high : low) / -128);
  block->step = to_half(step);

  Codes codes;
  for (int half = 0; half < 2; ++half) {
    GroupsOf<BlockQ6_K>::Best best = {.error = INFINITY};
    Lanes factors = 0;
    for (const float change : {0.0F, -1.0F, 1.0F}) {
      const Lanes tried = nearest_within(ratio(ideal[half], step) + change, -128, 127);
      factors = halves[half].try_line({tried * step}, best) ? tried : factors;
    }
    for (int lane = 0; lane < kLanes; ++lane)
      block->scales[half * kLanes + lane] = static_cast<int8_t>(factors[lane]);
    write_codes<BlockQ6_K>(halves[half], best.line, &codes[half * kHalf]);
  }
  pack_nibbles(codes.data(), kStretch, 64, block->low);
  for (int i = 0; i < kStretch; ++i)
    block->high[i / 128 * 32 + i % 32] |= (codes[i] >> 4) << (i / 32 % 4 * 2);
}

template <class Block>
RUDDLE_INLINE void encode_row(std::span<const float> values, std::span<const float> importance,
                              std::byte* out) {
  for (size_t first = 0; first < values.size(); first += kStretch) {
    const size_t count = std::min<size_t>(kStretch, values.size() - first);
    float own_values[kStretch] = {}, own_importance[kStretch] = {};
    std::copy_n(&values[first], count, own_values);
    if (!importance.empty()) std::copy_n(&importance[first], count, own_importance);
    Block blocks[kStretch / Block::kWeights] = {};
    encode(own_values, importance.empty() ? nullptr : own_importance, blocks);
    std::memcpy(out + first / Block::kWeights * sizeof(Block), blocks,
                count / Block::kWeights * sizeof(Block));
  }
}

template <class Block>
void encode_portably(std::span<const float> values, std::span<const float> importance, std::byte* out) {
  encode_row<Block>(values, importance, out);
}

#ifdef __x86_64__
// Without FMA, which would round differently.
template <class Block>
[[gnu::target("avx2")]] void encode_with_avx2(std::span<const float> values,
                                              std::span<const float> importance, std::byte* out) {
  encode_row<Block>(values, importance, out);
}
#endif

}  // namespace

void encode_fitted(WeightType type, std::span<const float> values, std::span<const float> importance,
                   std::byte* blocks) {
  visit_format(type, [&]<class Block>() {
    RUDDLE_INVARIANT(Block::kBits < 8);
    if constexpr (Block::kBits < 8) {
#ifdef __x86_64__
      static const bool kHasAvx2 = cpu_features().avx2;
      if (kHasAvx2) return encode_with_avx2<Block>(values, importance, blocks);
#endif
      encode_portably<Block>(values, importance, blocks);
    }
  });
}

}  // namespace ruddle
