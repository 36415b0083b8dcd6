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
struct CodesOf : std::conditional_t<Block::kHasOffset, Integers<0, (1 << Block::kBits) - 1>,
                                    Integers<-(1 << (Block::kBits - 1)), (1 << (Block::kBits - 1)) - 1>> {};
template <HasLevels Block>
struct CodesOf<Block> : Table<typename Block::Levels> {};

template <class Block>
using GroupsOf = Groups<Block::kScaleSpan, CodesOf<Block>,
                        !Block::kHasOffset            ? Offset::kNone
                        : Block::kWeights == kStretch ? Offset::kNotPositive
                                                      : Offset::kAny>;

// As stored, so counted from 0.
template <class Block>
RUDDLE_INLINE void write_codes(const GroupsOf<Block>& groups, const Line& line, int* codes) {
  const Lanes inverse = ratio(1, line.scale);
  for (int i = 0; i < Block::kScaleSpan; ++i) {
    const Lanes code = CodesOf<Block>::stored(groups.code(i, line, inverse));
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

// In a large block, a group's line is step * factor and -minimum_step * factor, with small whole factors.
struct Factored {
  Half step, minimum_step;
  std::array<int, 16> scales, minimums;
  Codes codes;
};

template <class Block, int least_factor, int most_factor>
class FactorFit {
 public:
  RUDDLE_INLINE FactorFit(const float* values, const float* importance)
      : FactorFit(values, importance, std::make_index_sequence<kParts>()) {}

  RUDDLE_INLINE Factored run() {
    Lanes high = 0, low = 0, largest_minimum = 0;
    for (int part = 0; part < kParts; ++part) {
      ideal_[part] = groups_[part].best_line();
      high = larger(high, ideal_[part].scale);
      low = smaller(low, ideal_[part].scale);
      largest_minimum = larger(largest_minimum, -ideal_[part].offset);
    }
    const float most = __builtin_reduce_max(high), least = __builtin_reduce_min(low);
    const float step = Block::kHasOffset ? most / most_factor : (most > -least ? most : least) / least_factor;
    Choice choice =
        factors_for(as_stored(step), as_stored(__builtin_reduce_max(largest_minimum) / most_factor));
    refit_steps(choice);

    Factored result = {.step = to_half(choice.step), .minimum_step = to_half(choice.minimum_step)};
    for (int part = 0; part < kParts; ++part) {
      for (int lane = 0; lane < kLanes; ++lane) {
        result.scales[part * kLanes + lane] = static_cast<int>(choice.factors[part].scale[lane]);
        result.minimums[part * kLanes + lane] = static_cast<int>(choice.factors[part].offset[lane]);
      }
      write_codes<Block>(groups_[part], choice.line(choice.factors[part]),
                         &result.codes[part * kPartWeights]);
    }
    return result;
  }

 private:
  static constexpr int kPartWeights = kLanes * Block::kScaleSpan;
  static constexpr int kParts = kStretch / kPartWeights;

  struct Choice {
    float step, minimum_step;
    Line factors[kParts];
    float error = 0;

    RUDDLE_INLINE Line line(const Line& own) const { return {own.scale * step, -own.offset * minimum_step}; }
  };

  template <size_t... part>
  RUDDLE_INLINE FactorFit(const float* values, const float* importance, std::index_sequence<part...>)
      : groups_{{values + part * kPartWeights,
                 importance != nullptr ? importance + part * kPartWeights : nullptr}...} {}

  // The nearest factors aren't always the best.
  RUDDLE_INLINE Choice factors_for(float step, float minimum_step) const {
    constexpr float kChanges[][2] = {{0, 0}, {1, 1}, {-1, -1}, {0, 1}, {0, -1}, {1, 0}, {-1, 0}};
    constexpr int kTries = !Block::kHasOffset ? 3 : Block::kBits > 2 ? 5 : 7;
    Choice choice = {step, minimum_step};
    for (int part = 0; part < kParts; ++part) {
      const Lanes scale = ratio(ideal_[part].scale, step),
                  minimum = ratio(-ideal_[part].offset, minimum_step);
      typename GroupsOf<Block>::Best best = {.error = INFINITY};
      for (const auto [scale_change, minimum_change] : std::span(kChanges, kTries)) {
        const Line tried = {nearest_within(scale + scale_change, least_factor, most_factor),
                            nearest_within(minimum + minimum_change, 0, Block::kHasOffset ? most_factor : 0)};
        choice.factors[part] =
            choose(groups_[part].try_line(choice.line(tried), best), tried, choice.factors[part]);
      }
      choice.error += sum_of(best.error);
    }
    return choice;
  }

  // Least squares for the steps, given the factors and the codes.
  RUDDLE_INLINE void refit_steps(Choice& choice) const {
    double a = 0, b = 0, c = Block::kHasOffset ? 0 : 1, x = 0, y = 0;
    for (int part = 0; part < kParts; ++part) {
      const Line& factors = choice.factors[part];
      const Sums sums = groups_[part].sums(choice.line(factors));
      a += sum_of(factors.scale * factors.scale * sums.code_squared);
      b -= sum_of(factors.scale * factors.offset * sums.code);
      c += sum_of(factors.offset * factors.offset * groups_[part].total_weight());
      x += sum_of(factors.scale * sums.code_by_value);
      y -= sum_of(factors.offset * groups_[part].total_value());
    }
    const double determinant = a * c - b * b;
    if (!(determinant > 0)) return;
    Choice refitted = choice;
    refitted.step = as_stored(static_cast<float>((c * x - b * y) / determinant));
    refitted.minimum_step = as_stored(static_cast<float>((a * y - b * x) / determinant));
    refitted.error = 0;
    for (int part = 0; part < kParts; ++part)
      refitted.error += sum_of(groups_[part].error(refitted.line(choice.factors[part])));
    if (refitted.error < choice.error) choice = refitted;
  }

  GroupsOf<Block> groups_[kParts];
  Line ideal_[kParts];
};

// The inverse of two_bits_at(), for the codes' bits from `shift` on.
RUDDLE_INLINE void pack_two_bits(const Codes& codes, int shift, uint8_t* bytes) {
  for (int i = 0; i < kStretch; ++i)
    bytes[i / 128 * 32 + i % 32] |= (codes[i] >> shift & 3) << (i / 32 % 4 * 2);
}

RUDDLE_INLINE void pack_top_bits(const Codes& codes, int shift, uint8_t* bytes) {
  for (int i = 0; i < kStretch; ++i) bytes[i % 32] |= (codes[i] >> shift) << i / 32;
}

RUDDLE_INLINE void encode(const float* values, const float* importance, BlockQ2_K* block) {
  const Factored fit = FactorFit<BlockQ2_K, 0, 15>(values, importance).run();
  block->step = fit.step;
  block->minimum_step = fit.minimum_step;
  for (int i = 0; i < 16; ++i) block->factors[i] = fit.scales[i] | fit.minimums[i] << 4;
  pack_two_bits(fit.codes, 0, block->low);
}

RUDDLE_INLINE void encode(const float* values, const float* importance, BlockQ3_K* block) {
  Factored fit = FactorFit<BlockQ3_K, -32, 31>(values, importance).run();
  block->step = fit.step;
  for (int& scale : fit.scales) scale += 32;
  pack_nibbles(fit.scales.data(), 16, 8, block->factors);
  for (int i = 0; i < 16; ++i) block->factors[8 + i % 4] |= (fit.scales[i] >> 4) << (i / 4 * 2);
  pack_two_bits(fit.codes, 0, block->low);
  pack_top_bits(fit.codes, 2, block->high);
}

template <class Block>
  requires requires { Block::scales.packed; }
RUDDLE_INLINE void encode(const float* values, const float* importance, Block* block) {
  const Factored fit = FactorFit<Block, 0, 63>(values, importance).run();
  block->scales.step = fit.step;
  block->scales.minimum_step = fit.minimum_step;
  uint8_t* packed = block->scales.packed;
  for (int which = 0; which < 2; ++which) {
    const auto& fields = which == 0 ? fit.scales : fit.minimums;
    for (int group = 0; group < 4; ++group) {
      packed[4 * which + group] = fields[group] | (fields[group + 4] >> 4) << 6;
      packed[8 + group] |= (fields[group + 4] & 15) << (4 * which);
    }
  }
  pack_nibbles(fit.codes.data(), kStretch, 32, block->low);
  if constexpr (Block::kBits == 5) pack_top_bits(fit.codes, 4, block->high);
}

RUDDLE_INLINE void encode(const float* values, const float* importance, BlockQ6_K* block) {
  const Factored fit = FactorFit<BlockQ6_K, -128, 127>(values, importance).run();
  block->step = fit.step;
  std::ranges::copy(fit.scales, block->scales);
  pack_nibbles(fit.codes.data(), kStretch, 64, block->low);
  pack_two_bits(fit.codes, 4, block->high);
}

RUDDLE_INLINE void encode(const float* values, const float* importance, BlockIQ4_XS* block) {
  Factored fit = FactorFit<BlockIQ4_XS, -32, 31>(values, importance).run();
  block->step = fit.step;
  for (int& scale : fit.scales) scale += 32;
  pack_nibbles(fit.scales.data(), 8, 1, block->low_factors);
  for (int i = 0; i < 8; ++i) block->high_factors |= (fit.scales[i] >> 4) << (2 * i);
  pack_nibbles(fit.codes.data(), kStretch, 16, block->low);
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
    RUDDLE_INVARIANT(kIsFitted<Block>);
    if constexpr (kIsFitted<Block>) {
#ifdef __x86_64__
      static const bool kHasAvx2 = cpu_features().avx2;
      if (kHasAvx2) return encode_with_avx2<Block>(values, importance, blocks);
#endif
      encode_portably<Block>(values, importance, blocks);
    }
  });
}

}  // namespace ruddle
