// The two 16-bit float formats, as stored. Freestanding: GPU kernels include this too.
#pragma once

#include <stdint.h>

#include "base/arithmetic.h"

namespace ruddle {

struct Half {
  uint16_t bits;
};

struct BFloat16 {
  uint16_t bits;
};

#if defined(__AMDGPU__) || defined(__NVPTX__) || defined(__F16C__) || defined(__aarch64__)

RUDDLE_INLINE float to_float(Half value) { return __builtin_bit_cast(_Float16, value); }
RUDDLE_INLINE Half to_half(float value) { return __builtin_bit_cast(Half, static_cast<_Float16>(value)); }

#else  // Plain x86-64, where _Float16 would call a slow library routine.

RUDDLE_INLINE float to_float(Half value) {
  const uint32_t sign = (value.bits & 0x8000U) << 16;
  const uint32_t magnitude = value.bits & 0x7FFFU;
  uint32_t bits = (magnitude << 13) + (magnitude >= 0x7C00 ? 224U << 23 : 112U << 23);
  if (magnitude < 0x400) bits = __builtin_bit_cast(uint32_t, static_cast<float>(magnitude) * 0x1p-24F);
  return __builtin_bit_cast(float, sign | bits);
}

// Rounds to nearest, ties to even.
RUDDLE_INLINE Half to_half(float value) {
  const uint32_t magnitude = __builtin_bit_cast(uint32_t, value) & 0x7FFFFFFFU;
  uint32_t bits = (magnitude - (112U << 23) + 0xFFF + ((magnitude >> 13) & 1)) >> 13;
  // Adding 0.5 makes the hardware round to multiples of 2^-24, the subnormals' step.
  if (magnitude < 113U << 23) bits = __builtin_bit_cast(uint32_t, __builtin_fabsf(value) + 0.5F) & 0x7FF;
  if (magnitude >= 143U << 23) bits = magnitude > 0x7F800000U ? 0x7E00 : 0x7C00;
  return {static_cast<uint16_t>(bits | ((__builtin_bit_cast(uint32_t, value) >> 16) & 0x8000))};
}

#endif

RUDDLE_INLINE float to_float(BFloat16 value) { return __builtin_bit_cast(float, uint32_t{value.bits} << 16); }
RUDDLE_INLINE float to_float(float value) { return value; }

// Rounds to nearest, ties to even.
RUDDLE_INLINE BFloat16 to_bfloat16(float value) {
  const auto bits = __builtin_bit_cast(uint32_t, value);
  if (__builtin_isnan(value)) return {static_cast<uint16_t>((bits >> 16) | 0x40)};
  return {static_cast<uint16_t>((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16)};
}

}  // namespace ruddle
