#pragma once

#include <compare>
#include <optional>
#include <string>
#include <string_view>

#include "text/grammar/rules.h"

namespace ruddle::grammar {

// Exactly digits * 10^exponent.
struct Decimal {
  bool negative = false;
  std::string digits;  // With no zero at either end, so 0 has none.
  int exponent = 0;

  static Decimal parse(std::string_view json_number);

  bool is_zero() const { return digits.empty(); }
  bool is_integer() const { return exponent >= 0; }
  int top() const {
    return exponent + static_cast<int>(digits.size()) - 1;
  }  // The first digit's power of ten.
  int digit(int power) const { return power < exponent || power > top() ? 0 : digits[top() - power] - '0'; }
  Decimal operator-() const { return {!negative && !is_zero(), digits, exponent}; }
  std::strong_ordering operator<=>(const Decimal& other) const;
  bool operator==(const Decimal&) const = default;
};

struct NumberRange {
  struct Bound {
    Decimal value;
    bool exclusive = false;
  };

  std::optional<Bound> low;
  std::optional<Bound> high;
  std::optional<Decimal> step;  // Its digits are at most kMostMultipleDigits.

  void raise_low(const Bound& bound);
  void lower_high(const Bound& bound);
  bool is_open() const { return !low && !high && !step; }
  bool has_crossed_bounds() const;
  bool contains(const Decimal& number) const;
};

// The range's numbers, written without an exponent.
NodeId numbers_in(NumberRange range, bool integers, Rules& rules);

}  // namespace ruddle::grammar
