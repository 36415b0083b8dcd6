// Short vectors, and this compilation's row of the capability table.
#pragma once

#include <stdint.h>

#include "backends/gpu/kernels/targets.h"
#include "base/arithmetic.h"

#define RUDDLE_UNROLL _Pragma("unroll")
#define RUDDLE_ROLLED _Pragma("unroll 1")
#define RUDDLE_INLINE_LAMBDA __attribute__((always_inline))

namespace ruddle::gpu {

static_assert(family_of(RUDDLE_TARGET) != nullptr, "this target has no row in targets.h");
inline constexpr Family kFamily = *family_of(RUDDLE_TARGET);
inline constexpr int kWaveSize = kFamily.wave_size;

template <class T, int n>
using Vector = T __attribute__((ext_vector_type(n)));

using Word = uint32_t;
using Word2 = Vector<Word, 2>;
using Word4 = Vector<Word, 4>;
using Float4 = Vector<float, 4>;
using Half2 = Vector<_Float16, 2>;

template <class To, class From>
RUDDLE_INLINE To bits_as(From value) {
  return __builtin_bit_cast(To, value);
}

// The address must be aligned for T.
template <class T>
RUDDLE_INLINE T load(const void* address) {
  using Aliased __attribute__((may_alias)) = T;
  return *static_cast<const Aliased*>(address);
}

template <class T>
RUDDLE_INLINE void store(void* address, T value) {
  using Aliased __attribute__((may_alias)) = T;
  *static_cast<Aliased*>(address) = value;
}

RUDDLE_INLINE Word pack_halves(float low, float high) {
  return bits_as<Word>(__builtin_convertvector((Vector<float, 2>{low, high}), Half2));
}

RUDDLE_INLINE Word2 pack_halves(Float4 values) {
  return {pack_halves(values[0], values[1]), pack_halves(values[2], values[3])};
}

RUDDLE_INLINE int min(int a, int b) { return a < b ? a : b; }
RUDDLE_INLINE int max(int a, int b) { return a > b ? a : b; }
RUDDLE_INLINE float max(float a, float b) { return __builtin_fmaxf(a, b); }
RUDDLE_INLINE float abs(float a) { return __builtin_fabsf(a); }

inline constexpr float kInfinity = __builtin_inff();
inline constexpr float kLog2E = 1.44269504F;

}  // namespace ruddle::gpu
