// All that differs between instruction sets. Each gives:
//
//   kLanes               32-bit lanes in a vector.
//   kQuantizedTileRows,  Rows of a register tile two vectors wide.
//   kFloatTileRows,
//   kAttentionTileRows
//   kByteZero            The code that stands for 0 in 8-bit weights: 128 if codes must be unsigned.
//   add_products<bits>   Adds to each lane of a partial sum the products of 4 codes and 4 signed activations.
//   kPartialSteps<bits>  How often a partial sum may be added to.
//   widen<bits>          A partial sum as 32-bit integers.
//   bytes_where          `value` in each byte whose bit is set, else 0.
//   look_up_bytes        For each byte, which is below 16, that entry of a table.
#pragma once

#ifdef __AVX2__
#include <immintrin.h>
#endif

#include "backends/cpu/kernels/vectors.h"
#include "quant/half.h"

namespace ruddle::cpu::RUDDLE_ISA {

#ifdef __AVX512VNNI__
inline constexpr int kLanes = 16;
#else
inline constexpr int kLanes = 8;
#endif

using Floats = Vector<float, kLanes>;
using Ints = Vector<int32_t, kLanes>;
using Words = Vector<uint32_t, kLanes>;  // Also stands for four times as many bytes.
using ByteTable = Vector<int8_t, 16>;

inline constexpr int kFloatTileRows = 6;

#ifdef __AVX512VNNI__

inline constexpr int kQuantizedTileRows = 6;
inline constexpr int kAttentionTileRows = 8;
inline constexpr int kByteZero = 128;
template <int bits>
inline constexpr int kPartialSteps = 8;

template <int bits>
RUDDLE_INLINE Ints add_products(Ints partial, Words codes, Words activations) {
  return as<Ints>(_mm512_dpbusd_epi32(as<__m512i>(partial), as<__m512i>(codes), as<__m512i>(activations)));
}

template <int bits>
RUDDLE_INLINE Ints widen(Ints partial) {
  return partial;
}

RUDDLE_INLINE Words bytes_where(uint64_t bits, char value) {
  return as<Words>(_mm512_maskz_set1_epi8(bits, value));
}

RUDDLE_INLINE Words look_up_bytes(ByteTable table, Words indices) {
  return as<Words>(_mm512_shuffle_epi8(_mm512_broadcast_i32x4(as<__m128i>(table)), as<__m512i>(indices)));
}

#else  // Partial sums are pairs of 16-bit integers.

using Shorts = Vector<int16_t, 2 * kLanes>;

inline constexpr int kQuantizedTileRows = 4;
inline constexpr int kAttentionTileRows = 6;
inline constexpr int kByteZero = 0;
template <int bits>
inline constexpr int kPartialSteps = bits == 8 ? 1 : 128 >> bits;

#ifdef __AVX2__

template <int bits>
RUDDLE_INLINE Ints add_products(Ints partial, Words codes, Words activations) {
  auto left = as<__m256i>(codes);
  auto right = as<__m256i>(activations);
  if constexpr (bits == 8) {  // The left operand is unsigned, so its sign moves to the right.
    right = _mm256_sign_epi8(right, left);
    left = _mm256_abs_epi8(left);
  }
  return as<Ints>(as<Shorts>(partial) + as<Shorts>(_mm256_maddubs_epi16(left, right)));
}

template <int bits>
RUDDLE_INLINE Ints widen(Ints partial) {
  return as<Ints>(_mm256_madd_epi16(as<__m256i>(partial), _mm256_set1_epi16(1)));
}

RUDDLE_INLINE Words look_up_bytes(ByteTable table, Words indices) {
  return as<Words>(
      _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(as<__m128i>(table)), as<__m256i>(indices)));
}

#else

template <int bits>
RUDDLE_INLINE Ints add_products(Ints partial, Words codes, Words activations) {
  const auto even = [](Words bytes) { return as<Shorts>(bytes << 8) >> 8; };
  const auto odd = [](Words bytes) { return as<Shorts>(bytes) >> 8; };
  return as<Ints>(as<Shorts>(partial) + even(codes) * even(activations) + odd(codes) * odd(activations));
}

template <int bits>
RUDDLE_INLINE Ints widen(Ints partial) {
  return (as<Ints>(as<Words>(partial) << 16) >> 16) + (partial >> 16);
}

// Not forced inline, as it is long without a byte shuffle.
inline Words look_up_bytes(ByteTable table, Words indices) {
  int8_t entries[sizeof table], bytes[sizeof indices];
  store(entries, table);
  store(bytes, indices);
  for (int8_t& byte : bytes) byte = entries[byte];
  return load<Words>(bytes);
}

#endif

RUDDLE_INLINE Words bytes_where(uint64_t bits, char value) {
  using Bytes = Vector<char, 4 * kLanes>;
  const auto copies = as<Bytes>(Words(static_cast<uint32_t>(bits)));
  const Bytes spread = pick<4 * kLanes>(copies, copies, [](int i) { return i / 16 * 16 + i / 8; });
  const auto own_bit = as<Bytes>(Vector<uint64_t, kLanes / 2>(0x8040201008040201));
  return as<Words>(as<Bytes>((spread & own_bit) == own_bit) & value);
}

#endif

// AVX2 has sixteen registers, and left to itself the compiler spills the wrong values. `settled` gives its
// argument, but stops sums of integers from being regrouped.
#if defined(__AVX2__) && !defined(__AVX512VNNI__)
RUDDLE_INLINE Ints settled(Ints sum) {
  asm volatile("" : "+x"(sum));
  return sum;
}
RUDDLE_INLINE void leave_in_memory(void* values) { asm volatile("" : : "r"(values) : "memory"); }
#else
RUDDLE_INLINE Ints settled(Ints sum) { return sum; }
RUDDLE_INLINE void leave_in_memory(void*) {}
#endif

template <int lanes>
RUDDLE_INLINE Vector<float, lanes> halves_to_floats(Vector<uint16_t, lanes> halves) {
#if defined(__F16C__) || defined(__aarch64__)
  return to_floats(as<Vector<_Float16, lanes>>(halves));
#else
  Vector<float, lanes> values;
  for (int i = 0; i < lanes; ++i) values[i] = to_float(Half{halves[i]});
  return values;
#endif
}

RUDDLE_INLINE Floats load_floats(const float* values) { return load<Floats>(values); }
RUDDLE_INLINE Floats load_floats(const Half* values) {
  return halves_to_floats(load<Vector<uint16_t, kLanes>>(values));
}
RUDDLE_INLINE Floats load_floats(const int8_t* values) {
  return to_floats(load<Vector<int8_t, kLanes>>(values));
}
RUDDLE_INLINE Floats load_floats(const BFloat16* values) {
  return as<Floats>(__builtin_convertvector(load<Vector<uint16_t, kLanes>>(values), Words) << 16);
}

inline constexpr int kCacheLine = 64;

enum class Cache { kLevel2 = 2, kLevel1 = 3 };  // As __builtin_prefetch numbers them.

// The address need not be valid.
template <int bytes, Cache cache = Cache::kLevel1>
RUDDLE_INLINE void prefetch(const void* base, size_t offset) {
#pragma unroll
  for (int line = 0; line < bytes; line += kCacheLine) {
    const uintptr_t address = reinterpret_cast<uintptr_t>(base) + offset + line;
    __builtin_prefetch(reinterpret_cast<const void*>(address), 0, static_cast<int>(cache));
  }
}

}  // namespace ruddle::cpu::RUDDLE_ISA
