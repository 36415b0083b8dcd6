#pragma once

// Expressions that are compiled both for the GPU and for the host, whose results must agree bit for bit.
// They are chosen to make the compiler use many instructions and modifiers.

#include <stdint.h>

namespace hipsim_test {

using f16 = _Float16;
template <class T, int kSize>
using Vector [[clang::ext_vector_type(kSize)]] = T;

// An expression of a, b and c gives at most this many words.
inline constexpr int kMaxResults = 64;

struct ExpressionArguments {
  const uint32_t* inputs;  // [case][3]
  uint32_t* results;       // [case][kMaxResults]
};

class Results {
 public:
  explicit Results(uint32_t* words) : next_(words) {}

  template <class... Values>
  [[gnu::always_inline]] void put(Values... values) {
    (put_one(values), ...);
  }

 private:
  template <class T>
  [[gnu::always_inline]] void put_one(T value) {
    if constexpr (sizeof(T) == 8) {
      *next_++ = __builtin_bit_cast(uint64_t, value);
      *next_++ = __builtin_bit_cast(uint64_t, value) >> 32;
    } else if constexpr (sizeof(T) == 4) {
      *next_++ = __builtin_bit_cast(uint32_t, value);
    } else if constexpr (sizeof(T) == 2) {
      *next_++ = __builtin_bit_cast(uint16_t, value);
    } else {
      *next_++ = __builtin_bit_cast(uint8_t, value);
    }
  }

  uint32_t* next_;
};

#define EXPRESSIONS(name) \
  [[gnu::always_inline]] inline void name(uint32_t a, uint32_t b, uint32_t c, Results out)
#define MATH(function) __builtin_elementwise_##function

// Finite values of both signs, between 2^-7 and 2^9.
inline float as_float(uint32_t bits) { return __builtin_bit_cast(float, (bits & 0x87ffffff) + 0x3c000000); }
// Likewise, between 2^-3 and 2^5, in both halves.
inline Vector<f16, 2> as_halves(uint32_t bits) {
  return __builtin_bit_cast(Vector<f16, 2>, (bits & 0x9fff9fff) + 0x30003000);
}

EXPRESSIONS(integers) {
  const int32_t x = a;
  const int32_t y = b;
  const int32_t z = c;
  out.put(a + b, a - b, 7 - a, a * b, a + b + c, a * b + c, (a << 3) + b, (a + b) << 5, (a ^ b) + c,
          a * 1000 + 77);
  out.put((a & 0xffffff) * (b & 0xffff) + c, (x >> 20) * (y >> 20) + (z >> 8), int64_t{x} * y,
          uint64_t{a} * b);
  out.put(a / (b | 1), a % (b >> 20 | 1), x / ((y >> 8 | 2) & ~1), x % 7, a / 96,
          (a & 0xfff) / ((b & 0xff) | 1));
  out.put(MATH(min)(x, y), MATH(max)(a, b), MATH(min)(MATH(max)(x, -100), 1000),
          MATH(max)(MATH(max)(x, y), z));
  out.put(MATH(min)(MATH(min)(a, b), c), MATH(max)(MATH(min)(x, y), z), MATH(abs)(x >> 1));
  out.put(MATH(add_sat)(a, b), MATH(sub_sat)(a, b), MATH(add_sat)(x, y), MATH(sub_sat)(x, y));
  out.put(x < y ? a : c, a >= b ? 1U : 5U, a == c, x > 1000, c + (a < b), c - (x <= y), a != b && b > c);
}

EXPRESSIONS(bits) {
  const int32_t x = a;
  out.put(a & b, a | b | c, a ^ b ^ c, ~a, ~(a ^ b), (a & b) | c, (a & b) | (~a & c), a << 4 | b, a & ~b,
          a | ~c);
  out.put(a << (b & 31), a >> (b & 31), x >> (b & 31), a >> 5 & 0x3f, (x << 7) >> 20, (1U << (b & 31)) - 1);
  out.put(__builtin_rotateright32(a, b), a >> 8 | b << 24, __builtin_bswap32(a), __builtin_bitreverse32(a));
  out.put(__builtin_popcount(a) + b, __builtin_clzg(a, 32), __builtin_ctzg(a, 32), a >> (b & 15) & 1);
  out.put((a & 0xff) | (b & 0xff00) | (c >> 8 & 0xff) << 16, (a >> 16) | (b & 0xffff0000),
          (a & 0xffff) | b << 16);
  out.put(static_cast<int8_t>(a >> 8) * static_cast<int8_t>(b >> 16), (a >> 16 & 0xff) + (b >> 24));
  out.put(static_cast<int16_t>(a) + (x >> 16), a | 1U << (b & 31), a & ~(1U << 20));
}

EXPRESSIONS(wide_integers) {
  const uint64_t p = uint64_t{a} << 32 | b;
  const uint64_t q = uint64_t{c} << 29 ^ a;
  const int64_t signed_p = p;
  out.put(p + q, p - q, p * q, p * 144 + q, p << (c & 63), p >> (c & 63), signed_p >> (c & 63), (q << 2) + p);
  out.put(p / (q >> 20 | 1), signed_p % (c | 3), p < q ? p : q, signed_p > static_cast<int64_t>(q), p == q);
  out.put(int64_t{static_cast<int32_t>(a)} * static_cast<int32_t>(c) + p / 4, p & q, p + 0x80000000,
          p - 70000);
  out.put(__builtin_popcountll(p), __builtin_clzg(p, 64), __builtin_ctzg(q, 64),
          static_cast<float>(signed_p));
}

EXPRESSIONS(short_integers) {
  using Shorts = Vector<uint16_t, 2>;
  using Signed = Vector<int16_t, 2>;
  using Bytes = Vector<uint8_t, 4>;
  const auto p = __builtin_bit_cast(Shorts, a);
  const auto q = __builtin_bit_cast(Shorts, b);
  const auto r = __builtin_bit_cast(Shorts, c);
  const auto s = __builtin_bit_cast(Signed, a);
  const auto t = __builtin_bit_cast(Signed, b);
  out.put(p + q, p - q.yx, p * q + r, p.xx * q, p << 3, p >> (q & 15), s >> 4, p + 5, p - 32,
          p * Shorts{3, 900});
  out.put(MATH(min)(p, q), MATH(max)(s, t), MATH(add_sat)(s, t), MATH(sub_sat)(p, q), Shorts{p.y, q.x});
  out.put(static_cast<uint16_t>(p.x + q.y), static_cast<uint16_t>(uint32_t{p.y} * q.y + r.x),
          s.y < t.x ? p.x : r.y);
  const auto u = __builtin_bit_cast(Bytes, a);
  const auto v = __builtin_bit_cast(Bytes, b);
  out.put(u + v, u - 32, u * v, u >> 4, u << 2, u.wzyx, MATH(max)(u, v), (u & 15) | (v >> 6 << 4));
}

EXPRESSIONS(floats) {
  const float x = as_float(a);
  const float y = as_float(b);
  const float z = as_float(c);
  out.put(x + y, x - y, x * y, 0.5F - x, x * 3.25F, -x * MATH(abs)(y), x / y, 1 / z,
          MATH(sqrt)(MATH(abs)(x)));
  out.put(MATH(fma)(x, y, z), MATH(fma)(-x, y, 2.75F), MATH(fma)(x, 1.75F, -z), MATH(copysign)(x, y));
  out.put(__builtin_fminf(x, y), __builtin_fmaxf(__builtin_fmaxf(x, y), z), MATH(maximum)(x, z));
  out.put(__builtin_fminf(__builtin_fmaxf(x * y, 0), 1), __builtin_fminf(__builtin_fmaxf(x + z, -2), 4));
  out.put(MATH(floor)(x), MATH(ceil)(x), MATH(trunc)(x), MATH(rint)(x), __builtin_ldexpf(x, b % 8));
  out.put(static_cast<int32_t>(x * y), static_cast<uint32_t>(x * x));
  out.put(static_cast<float>(a), static_cast<float>(b >> 8 & 0xff));
  out.put(static_cast<float>(static_cast<int32_t>(a)), static_cast<float>(static_cast<int8_t>(c >> 16)));
  const auto any = __builtin_bit_cast(float, a);  // NaNs and infinities too
  out.put(x < y ? z : -x, !(any >= y), any == x, any != x, any <= z, __builtin_isnan(any),
          __builtin_isfinite(any));
  out.put(__builtin_isnormal(any), __builtin_isinf(any),
          __builtin_fmaxf(__builtin_isnan(any) ? __builtin_nanf("") : x, y));
  const Vector<float, 2> pair = {x, y};
  out.put(pair * z, pair.yx + pair * 2, MATH(fma)(pair, pair.yy, -pair.yx));
  const double wide = x;
  out.put(wide * y + 100.0, wide / z, static_cast<float>(wide * a), wide < y);
}

EXPRESSIONS(halves) {
  const Vector<f16, 2> p = as_halves(a);
  const Vector<f16, 2> q = as_halves(b);
  const Vector<f16, 2> r = as_halves(c);
  const float x = as_float(c);
  out.put(p + q, p - q, p * q.yx, p.xx * r, p * 2, p + 1024, p * Vector<f16, 2>{3, -0.5},
          MATH(fma)(p, q, -r));
  out.put(MATH(maxnum)(p, q), MATH(minnum)(p, r.yy), MATH(abs)(p), Vector<f16, 2>{p.y, static_cast<f16>(x)});
  out.put(static_cast<f16>(p.x + q.y), static_cast<f16>(p.y * q.y), static_cast<f16>(p.y - 1),
          p.x < q.y ? r.x : r.y);
  out.put(static_cast<float>(p.x), -static_cast<float>(q.y), static_cast<f16>(x), static_cast<f16>(-x));
  out.put(__builtin_fmaf(p.x, q.y, x), __builtin_fmaf(p.y, x, 1), __builtin_fmaf(-r.y, x, q.x));
  out.put(__builtin_convertvector(Vector<float, 2>{x, as_float(a)}, Vector<f16, 2>));
  out.put(static_cast<f16>(static_cast<int8_t>(a >> 8)), static_cast<f16>(b >> 24));
  out.put(static_cast<int16_t>(p.y));
}

EXPRESSIONS(control_flow) {
  uint32_t sum = 0;
  uint32_t table[40];  // too large and too freely indexed for registers
#pragma nounroll
  for (uint32_t i = 0; i < 40; ++i) table[i] = a * i + b;
  for (uint32_t i = 0; i < a % 11; ++i) {
    if (table[(i + c) % 40] % 5 == 0) break;
    if (b >> i & 1) {
      sum += table[(sum + i) % 40];
    } else {
      for (uint32_t rest = c % 64; rest; rest /= 3) sum ^= rest << i;
    }
  }
  static constexpr uint16_t kPrimes[] = {2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37, 41, 43, 47, 53, 59};
  out.put(sum, kPrimes[b % 17]);
}

#define FOR_EACH_EXPRESSION_GROUP(X) \
  X(integers) X(bits) X(wide_integers) X(short_integers) X(floats) X(halves) X(control_flow)

}  // namespace hipsim_test
