// Searches for the scales and codes that lose least of some weights. Each lane of a vector has a group of its
// own, so nothing is summed across lanes.
#pragma once

#include "base/arithmetic.h"

namespace ruddle::fit {

inline constexpr int kLanes = 8;
using Lanes = float __attribute__((ext_vector_type(kLanes)));

RUDDLE_INLINE Lanes larger(const Lanes& a, const Lanes& b) { return a > b ? a : b; }
RUDDLE_INLINE Lanes smaller(const Lanes& a, const Lanes& b) { return a < b ? a : b; }
// NaN becomes `least`.
RUDDLE_INLINE Lanes nearest_within(const Lanes& x, float least, float most) {
  constexpr float kNoFraction = 0x1.8p23F;
  return smaller(larger(x, least), most) + kNoFraction - kNoFraction;
}
// 0 where the divisor is.
RUDDLE_INLINE Lanes ratio(const Lanes& a, const Lanes& b) { return b != 0 ? a / b : Lanes(0); }

// A weight is scale * code + offset.
struct Line {
  Lanes scale = 0;
  Lanes offset = 0;
};

RUDDLE_INLINE Line choose(const auto& where, const Line& yes, const Line& no) {
  return {where ? yes.scale : no.scale, where ? yes.offset : no.offset};
}

// With the codes that some line gives. Each is times the weights' importance.
struct Sums {
  Lanes code = 0;
  Lanes code_squared = 0;
  Lanes code_by_value = 0;
};

enum class Offset { kNone, kAny, kNotPositive };

template <int least, int most>
struct Integers {
  static constexpr float kLeast = least, kMost = most;
  // Where a group's peak is tried, around the end that has one more code.
  static constexpr float kPeakStep = least > -16 ? 0.2F : 0.4F;
  static constexpr bool kTriesBothEnds = least > -8;
  RUDDLE_INLINE static Lanes nearest(const Lanes& x) { return nearest_within(x, least, most); }
  RUDDLE_INLINE static Lanes stored(const Lanes& code) { return code - kLeast; }
};

// Sixteen rising levels.
template <class Levels>
struct Table {
  static constexpr float kLeast = Levels::kValues[0], kMost = Levels::kValues[15];
  static constexpr float kPeakStep = 3.5F;
  static constexpr bool kTriesBothEnds = true;
  RUDDLE_INLINE static Lanes nearest(const Lanes& x) {
    return pick(x, [](int i) { return Levels::kValues[i]; });
  }
  RUDDLE_INLINE static Lanes stored(const Lanes& code) {
    return pick(code, [](int i) { return i; });
  }

 private:
  RUDDLE_INLINE static Lanes pick(const Lanes& x, const auto& result) {
    Lanes picked = result(0);
#pragma unroll
    for (int i = 1; i < 16; ++i)
      picked = x > 0.5F * (Levels::kValues[i - 1] + Levels::kValues[i]) ? Lanes(result(i)) : picked;
    return picked;
  }
};

template <int size, class Codes, Offset offset_kind>
class Groups {
 public:
  // Both are [kLanes][size]. Without `importance`, all columns matter alike.
  RUDDLE_INLINE Groups(const float* values, const float* importance) : is_uneven_(importance != nullptr) {
    Lanes squares = 0;
    for (int i = 0; i < size; ++i) {
      for (int lane = 0; lane < kLanes; ++lane) {
        values_[i][lane] = values[lane * size + i];
        weights_[i][lane] = importance != nullptr ? importance[lane * size + i] : 1;
      }
      squares += values_[i] * values_[i];
    }
    // An error in a large weight does more harm than its square suggests.
    // With eight levels and no importance matrix, it measures better to count the large ones for still more.
    const bool is_steep = Codes::kLeast == -4 && !is_uneven_;
    for (int i = 0; i < size; ++i) {
      const Lanes own = values_[i] * values_[i];
      weights_[i] *= is_steep ? squares * (kSteepEvenness / size) + own
                              : __builtin_elementwise_sqrt(squares * (kEvenness / size) + own);
      total_weight_ += weights_[i];
      total_value_ += weights_[i] * values_[i];
    }
  }

  RUDDLE_INLINE Lanes code(int i, const Line& line, const Lanes& inverse_scale) const {
    return Codes::nearest((values_[i] - line.offset) * inverse_scale);
  }

  RUDDLE_INLINE Sums sums(const Line& line) const {
    const Lanes inverse = ratio(1, line.scale);
    Sums sums;
    for (int i = 0; i < size; ++i) {
      const Lanes own = code(i, line, inverse), weighted = weights_[i] * own;
      sums.code += weighted;
      sums.code_squared += weighted * own;
      sums.code_by_value += weighted * values_[i];
    }
    return sums;
  }

  RUDDLE_INLINE Lanes error(const Line& line) const {
    const Lanes inverse = ratio(1, line.scale);
    Lanes total = 0;
    for (int i = 0; i < size; ++i) {
      const Lanes miss = line.scale * code(i, line, inverse) + line.offset - values_[i];
      total += weights_[i] * miss * miss;
    }
    return total;
  }

  // Tries ranges a little narrower and wider than the values', and refits the line to the codes of each.
  // Where a few columns count for much, it can pay to clip the others, so the search goes further.
  RUDDLE_INLINE Line best_line() const {
    Lanes low = values_[0], high = low;
    for (const Lanes& value : values_) {
      low = smaller(low, value);
      high = larger(high, value);
    }
    if (offset_kind == Offset::kNotPositive) low = smaller(low, 0);
    Best best = {.error = __builtin_inff()};
    if constexpr (offset_kind == Offset::kNone) {
      const Lanes peak = high > -low ? high : low;
      for (int step = is_uneven_ ? -14 : -4; step <= (is_uneven_ ? 9 : 6); ++step)
        try_refit({peak / (Codes::kLeast + Codes::kPeakStep * step)}, best);
      if (Codes::kTriesBothEnds || is_uneven_) {
        for (int step = is_uneven_ ? -6 : -3; step <= (is_uneven_ ? 12 : 4); ++step)
          try_refit({peak / (Codes::kMost + Codes::kPeakStep * step)}, best);
      }
    } else {
      // In steps, how far an end of the range moves inwards.
      constexpr float kMoves[] = {0, -0.35F, 0.35F, 0.7F, -0.7F, Codes::kMost > 3 ? 1.2F : 1};
      const int moves = is_uneven_ ? 6 : 3;
      const Lanes unit = (high - low) / Codes::kMost;
      for (int i = 0; i < moves * moves; ++i) {
        const float below = kMoves[i / moves], above = kMoves[i % moves];
        try_refit({unit * (1 - (below + above) / Codes::kMost), low + unit * below}, best);
      }
    }
    try_refit(best.line, best);
    return best.line;
  }

  struct Best {
    Line line;
    Lanes error;
  };

  // Both are true in the lanes where the line is better.
  RUDDLE_INLINE static auto keep_better(const Line& line, const Lanes& error, Best& best) {
    const auto better = error < best.error;
    best = {choose(better, line, best.line), better ? error : best.error};
    return better;
  }
  RUDDLE_INLINE auto try_line(const Line& line, Best& best) const {
    return keep_better(line, error(line), best);
  }

  const Lanes& total_weight() const { return total_weight_; }
  const Lanes& total_value() const { return total_value_; }

 private:
  static constexpr float kEvenness = 2, kSteepEvenness = 0.5F;

  RUDDLE_INLINE void try_refit(const Line& start, Best& best) const {
    const Sums own = sums(start);
    Line line = {ratio(own.code_by_value, own.code_squared)};
    if constexpr (offset_kind != Offset::kNone) {
      const Lanes mean_code = ratio(own.code, total_weight_),
                  spread = own.code_squared - mean_code * own.code;
      Line free = {spread > 1e-4F * own.code_squared ? (own.code_by_value - mean_code * total_value_) / spread
                                                     : start.scale};
      free.offset = ratio(total_value_, total_weight_) - free.scale * mean_code;
      line = offset_kind == Offset::kAny ? free : choose(free.offset <= 0, free, line);
    }
    // The error with these codes, less the values' own weighted squares, which are the same for every line.
    keep_better(
        line,
        line.scale * (line.scale * own.code_squared + 2 * (line.offset * own.code - own.code_by_value)) +
            line.offset * (line.offset * total_weight_ - 2 * total_value_),
        best);
  }

  bool is_uneven_;
  Lanes values_[size];
  Lanes weights_[size];
  Lanes total_weight_ = 0;
  Lanes total_value_ = 0;
};

}  // namespace ruddle::fit
