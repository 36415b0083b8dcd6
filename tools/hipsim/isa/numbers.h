#pragma once

// Arithmetic that scalar and vector instructions share, as AMD's ISA guides define it.

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <type_traits>

#include "isa/operation.h"

namespace ruddle::hipsim {

template <class T>
constexpr ValueType value_type_of() {
  if constexpr (std::is_same_v<T, bool>) return ValueType::kLaneMask;
  if constexpr (std::is_same_v<T, f16>) return ValueType::kF16;
  if constexpr (std::is_same_v<T, float>) return ValueType::kF32;
  if constexpr (std::is_same_v<T, double>) return ValueType::kF64;
  if constexpr (std::is_same_v<T, i64>) return ValueType::kI64;
  return sizeof(T) == 2 ? ValueType::kBits16 : sizeof(T) == 4 ? ValueType::kBits32 : ValueType::kBits64;
}

// The contents of the register, or the pair, that holds a T.
template <class T>
using RegisterBits = std::conditional_t<sizeof(T) == 8, u64, u32>;

template <class T>
T from_bits(RegisterBits<T> bits) {
  if constexpr (std::is_same_v<T, bool>) {
    return bits != 0;
  } else if constexpr (sizeof(T) == 2) {
    return __builtin_bit_cast(T, static_cast<u16>(bits));
  } else {
    return __builtin_bit_cast(T, bits);
  }
}

template <class T>
RegisterBits<T> to_bits(T value) {
  if constexpr (std::is_same_v<T, bool>) {
    return value ? ~0U : 0;
  } else if constexpr (sizeof(T) == 2) {
    return __builtin_bit_cast(u16, value);
  } else {
    return __builtin_bit_cast(RegisterBits<T>, value);
  }
}

template <class T, class Wide>
T saturate(Wide value) {
  return static_cast<T>(
      std::clamp<Wide>(value, std::numeric_limits<T>::min(), std::numeric_limits<T>::max()));
}

// Towards zero, saturating, and 0 for a NaN.
template <class T, class Real>
T to_integer(Real value) {
  constexpr T kMin = std::numeric_limits<T>::min();
  constexpr T kMax = std::numeric_limits<T>::max();
  if (value >= static_cast<Real>(kMax)) return kMax;
  if (value <= static_cast<Real>(kMin)) return kMin;
  return std::isnan(value) ? 0 : static_cast<T>(value);
}

inline f16 to_f16_towards_zero(float value) {
  const f16 nearest = static_cast<f16>(value);
  const bool rounded_up = std::fabs(static_cast<float>(nearest)) > std::fabs(value);
  return from_bits<f16>(to_bits(nearest) - rounded_up);
}

inline u32 pack(u32 low, u32 high) { return (low & 0xffff) | high << 16; }

// A NaN loses to a number, and -0 is below +0.
template <class T>
T min_number(T a, T b) {
  if (a == b) return from_bits<T>(to_bits(a) | to_bits(b));
  return a < b || __builtin_isnan(b) ? a : b;
}
template <class T>
T max_number(T a, T b) {
  if (a == b) return from_bits<T>(to_bits(a) & to_bits(b));
  return a > b || __builtin_isnan(b) ? a : b;
}

// IEEE 754-2019: a NaN wins.
template <class T>
T minimum(T a, T b) {
  return __builtin_isunordered(a, b) ? a + b : min_number(a, b);
}
template <class T>
T maximum(T a, T b) {
  return __builtin_isunordered(a, b) ? a + b : max_number(a, b);
}

// `width` bits from `offset` up, extended as T is signed or not.
template <class T>
T bit_field(T value, u32 offset, u32 width) {
  constexpr u32 kBits = sizeof(T) * 8;
  if (width == 0) return 0;
  const u32 spare = kBits - std::min(width, kBits);
  return static_cast<T>(static_cast<std::make_unsigned_t<T>>(value >> offset) << spare) >> spare;
}

// The bit searches give -1 when there is no such bit.
template <class T>
u32 leading_zeros(T value) {
  return value ? std::countl_zero(value) : -1;
}
template <class T>
u32 trailing_zeros(T value) {
  return value ? std::countr_zero(value) : -1;
}
inline u32 leading_sign_bits(i32 value) { return leading_zeros<u32>(value < 0 ? ~value : value); }

// Calls add(name, predicate) for every comparison of two T. The scalar and vector units name some
// differently.
template <class T, class Add>
void for_each_comparison(Add add) {
  add("lt", [](T a, T b) { return a < b; });
  add("eq", [](T a, T b) { return a == b; });
  add("le", [](T a, T b) { return a <= b; });
  add("gt", [](T a, T b) { return a > b; });
  add("ge", [](T a, T b) { return a >= b; });
  if constexpr (std::is_integral_v<T>) {
    add("ne lg", [](T a, T b) { return a != b; });
  } else {
    add("lg", [](T a, T b) { return a < b || a > b; });
    add("o", [](T a, T b) { return !__builtin_isunordered(a, b); });
    add("u", [](T a, T b) -> bool { return __builtin_isunordered(a, b); });
    add("nge", [](T a, T b) { return !(a >= b); });
    add("nlg", [](T a, T b) { return !(a < b || a > b); });
    add("ngt", [](T a, T b) { return !(a > b); });
    add("nle", [](T a, T b) { return !(a <= b); });
    add("neq", [](T a, T b) { return a != b; });
    add("nlt", [](T a, T b) { return !(a < b); });
  }
}

}  // namespace ruddle::hipsim
