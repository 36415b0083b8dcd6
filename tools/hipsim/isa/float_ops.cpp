// The vector ALU's floating-point instructions.

#include <numbers>

#include "isa/lane_function.h"

namespace ruddle::hipsim {
namespace {

// f16 arithmetic is done in f32 and rounded once more.
template <class T>
using Wide = std::conditional_t<std::is_same_v<T, double>, double, float>;

template <class T>
Wide<T> wide(T value) {
  return value;
}

// v_mad_f32 and the transcendental unit have no f32 denormals, whatever the mode.
template <class T>
T flush(T value) {
  if constexpr (std::is_same_v<T, float>) {
    if (std::fabs(value) < std::numeric_limits<float>::min()) return std::copysign(0.0F, value);
  }
  return value;
}

template <class T>
T unfused_multiply_add(T a, T b, T c) {
  return flush<T>(flush<T>(flush(a) * flush(b)) + flush(c));
}

template <class T>
T median(T a, T b, T c) {
  if (__builtin_isunordered(a, b) || __builtin_isnan(c)) return min_number(min_number(a, b), c);
  return max_number(min_number(a, b), min_number(max_number(a, b), c));
}

float dot2(u32 a, u32 b, float sum) {
  sum = std::fma(wide(from_bits<f16>(a)), wide(from_bits<f16>(b)), sum);
  return std::fma(wide(from_bits<f16>(a >> 16)), wide(from_bits<f16>(b >> 16)), sum);
}

u32 to_bf16(float value) {
  const u32 bits = to_bits(value);
  return std::isnan(value) ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

template <class T>
void add_arithmetic(VectorTable& t, const std::string& type) {
  const auto with_packed_form = [&](std::string_view names, auto body) {
    t.define(spell("v_", names, type), body);
    if constexpr (sizeof(T) < 8) t.define_packed(spell("v_pk_", names, type), body);
  };
  const auto fma = [](T a, T b, T c) -> T { return std::fma(wide(a), wide(b), wide(c)); };
  with_packed_form("add", [](T a, T b) -> T { return a + b; });
  with_packed_form("mul", [](T a, T b) -> T { return a * b; });
  with_packed_form("fma fmaak fmamk fma_legacy", fma);
  with_packed_form("min min_num", [](T a, T b) { return min_number(a, b); });
  with_packed_form("max max_num", [](T a, T b) { return max_number(a, b); });
  t.define_accumulating("v_fmac" + type, fma);
  t.define("v_trunc" + type, [](T a) -> T { return std::trunc(wide(a)); });
  t.define("v_ceil" + type, [](T a) -> T { return std::ceil(wide(a)); });
  t.define("v_floor" + type, [](T a) -> T { return std::floor(wide(a)); });
  t.define("v_rndne" + type, [](T a) -> T { return std::rint(wide(a)); });
  t.define("v_fract" + type, [](T a) -> T {
    const T fraction = wide(a) - std::floor(wide(a));
    return fraction == 1 ? from_bits<T>(to_bits(fraction) - 1) : fraction;
  });
  using Exponent = std::conditional_t<sizeof(T) == 2, i16, i32>;
  t.define("v_ldexp" + type, [](T a, Exponent n) -> T { return n == 0 ? a : std::ldexp(wide(a), n); });
  t.define("v_frexp_mant" + type, [](T a) -> T {
    int exponent = 0;
    return std::frexp(wide(a), &exponent);
  });
  t.define(spell("v_frexp_exp_", "i16 i32", type),
           [](T a) -> Exponent { return a == 0 || !std::isfinite(wide(a)) ? 0 : std::ilogb(wide(a)) + 1; });
  // The compiler emits these three only as one sequence whose result is the IEEE quotient. So the
  // scaling steps pass their values on, and the last step, which sees both operands, divides.
  t.define("v_div_scale" + type,
           [](T a, T /*denominator*/, T /*numerator*/) { return Carried<T>{a, false}; });
  t.define("v_div_fmas" + type, fma);
  t.define(spell("v_", "div_fixup div_fixup_legacy", type),
           [](T /*estimate*/, T denominator, T numerator) -> T { return numerator / denominator; });
}

// The hardware is within about 1 ulp of these.
template <class T>
void add_approximations(VectorTable& t, const std::string& type) {
  const auto names = [&](std::string_view name) {
    return spell("v_", name, type) + " " + spell("v_s_", name, type);
  };
  t.define(names("rcp rcp_iflag"), [](T a) { return flush<T>(1 / wide(flush(a))); });
  t.define(names("sqrt"), [](T a) -> T { return std::sqrt(wide(flush(a))); });
  t.define(names("rsq"), [](T a) -> T { return 1 / std::sqrt(wide(flush(a))); });
  if constexpr (sizeof(T) < 8) {
    t.define(names("exp"), [](T a) { return flush<T>(std::exp2(wide(a))); });
    t.define(names("log"), [](T a) -> T { return std::log2(wide(flush(a))); });
    t.define(names("sin"),
             [](T turns) -> T { return static_cast<float>(std::sin(2 * std::numbers::pi * turns)); });
    t.define(names("cos"),
             [](T turns) -> T { return static_cast<float>(std::cos(2 * std::numbers::pi * turns)); });
  }
}

// Instructions that exist for f32 and f16 only.
template <class T>
void add_narrow_arithmetic(VectorTable& t, const std::string& type) {
  t.define("v_sub" + type, [](T a, T b) -> T { return a - b; });
  t.define("v_subrev" + type, [](T a, T b) -> T { return b - a; });
  const auto mad = [](T a, T b, T c) { return unfused_multiply_add(a, b, c); };
  t.define(spell("v_", "mad madak madmk mad_legacy", type), mad);
  t.define_accumulating("v_mac" + type, mad);
  t.define(spell("v_", "min3 min3_num", type), [](T a, T b, T c) { return min_number(min_number(a, b), c); });
  t.define(spell("v_", "max3 max3_num", type), [](T a, T b, T c) { return max_number(max_number(a, b), c); });
  t.define(spell("v_", "med3 med3_num", type), [](T a, T b, T c) { return median(a, b, c); });
  t.define(spell("v_", "minmax minmax_num", type),
           [](T a, T b, T c) { return max_number(min_number(a, b), c); });
  t.define(spell("v_", "maxmin maxmin_num", type),
           [](T a, T b, T c) { return min_number(max_number(a, b), c); });
  t.define("v_minimum" + type, [](T a, T b) { return minimum(a, b); });
  t.define("v_maximum" + type, [](T a, T b) { return maximum(a, b); });
  t.define("v_minimum3" + type, [](T a, T b, T c) { return minimum(minimum(a, b), c); });
  t.define("v_maximum3" + type, [](T a, T b, T c) { return maximum(maximum(a, b), c); });
}

void add_mixed_precision(VectorTable& t) {
  t.define("v_fma_mix_f32", [](float a, float b, float c) { return std::fma(a, b, c); }, Packing::kMixed);
  t.define(
      "v_fma_mixlo_f16 v_fma_mixhi_f16", [](float a, float b, float c) -> f16 { return std::fma(a, b, c); },
      Packing::kMixed);
  t.define(
      "v_mad_mix_f32", [](float a, float b, float c) { return unfused_multiply_add(a, b, c); },
      Packing::kMixed);
  t.define(
      "v_mad_mixlo_f16 v_mad_mixhi_f16",
      [](float a, float b, float c) -> f16 { return unfused_multiply_add(a, b, c); }, Packing::kMixed);
  // The decoder reads the constants of these packed sources as f16.
  const auto dot = [](u32 a, u32 b, float c) { return dot2(a, b, c); };
  t.define("v_dot2_f32_f16", dot, Packing::kDot);
  t.define_accumulating("v_dot2c_f32_f16 v_dot2acc_f32_f16", dot);
  t.define("v_dot2_f16_f16", [](u32 a, u32 b, f16 c) -> f16 { return dot2(a, b, c); });
  t.define_accumulating("v_pk_fmac_f16", [](u32 a, u32 b, u32 c) {
    const auto element = [&](int at) -> f16 {
      return __builtin_fmaf(from_bits<f16>(a >> at), from_bits<f16>(b >> at), from_bits<f16>(c >> at));
    };
    return pack(to_bits(element(0)), to_bits(element(16)));
  });
}

void add_conversions(VectorTable& t) {
  t.define("v_cvt_f32_i32", [](i32 a) -> float { return a; });
  t.define("v_cvt_f32_u32", [](u32 a) -> float { return a; });
  t.define("v_cvt_f32_f16", [](f16 a) -> float { return a; });
  t.define("v_cvt_f32_bf16", [](u16 a) { return from_bits<float>(u32{a} << 16); });
  t.define("v_cvt_f32_f64", [](double a) -> float { return a; });
  t.define("v_cvt_f32_ubyte0", [](u32 a) -> float { return a & 0xff; });
  t.define("v_cvt_f32_ubyte1", [](u32 a) -> float { return a >> 8 & 0xff; });
  t.define("v_cvt_f32_ubyte2", [](u32 a) -> float { return a >> 16 & 0xff; });
  t.define("v_cvt_f32_ubyte3", [](u32 a) -> float { return a >> 24; });
  t.define("v_cvt_off_f32_i4", [](i32 a) { return bit_field(a, 0, 4) / 16.0F; });
  t.define("v_cvt_f16_f32", [](float a) -> f16 { return a; });
  t.define("v_cvt_f16_i16", [](i16 a) -> f16 { return static_cast<float>(a); });
  t.define("v_cvt_f16_u16", [](u16 a) -> f16 { return static_cast<float>(a); });
  t.define("v_cvt_f64_f32", [](float a) -> double { return a; });
  t.define("v_cvt_f64_i32", [](i32 a) -> double { return a; });
  t.define("v_cvt_f64_u32", [](u32 a) -> double { return a; });
  t.define("v_cvt_i32_f32", [](float a) { return to_integer<i32>(a); });
  t.define("v_cvt_u32_f32", [](float a) { return to_integer<u32>(a); });
  t.define("v_cvt_i32_f64", [](double a) { return to_integer<i32>(a); });
  t.define("v_cvt_u32_f64", [](double a) { return to_integer<u32>(a); });
  t.define("v_cvt_i16_f16", [](f16 a) { return to_integer<i16>(wide(a)); });
  t.define("v_cvt_u16_f16", [](f16 a) { return to_integer<u16>(wide(a)); });
  t.define("v_cvt_flr_i32_f32 v_cvt_floor_i32_f32", [](float a) { return to_integer<i32>(std::floor(a)); });
  t.define("v_cvt_rpi_i32_f32 v_cvt_nearest_i32_f32",
           [](float a) { return to_integer<i32>(std::floor(a + 0.5F)); });
  t.define("v_pack_b32_f16", [](f16 a, f16 b) { return pack(to_bits(a), to_bits(b)); });
  t.define("v_cvt_pk_f16_f32", [](float a, float b) { return pack(to_bits<f16>(a), to_bits<f16>(b)); });
  t.define("v_cvt_pk_bf16_f32", [](float a, float b) { return pack(to_bf16(a), to_bf16(b)); });
  t.define("v_cvt_pkrtz_f16_f32 v_cvt_pk_rtz_f16_f32", [](float a, float b) {
    return pack(to_bits(to_f16_towards_zero(a)), to_bits(to_f16_towards_zero(b)));
  });
}

}  // namespace

void add_float_functions(VectorTable& table) {
  // For f32, "legacy" means that 0 times anything is 0. It comes first, as a name keeps its first entry.
  table.define("v_mul_legacy_f32 v_mul_dx9_zero_f32",
               [](float a, float b) { return a == 0 || b == 0 ? 0 : a * b; });
  table.define("v_fma_legacy_f32 v_fma_dx9_zero_f32",
               [](float a, float b, float c) { return a == 0 || b == 0 ? c : std::fma(a, b, c); });
  table.define("v_mad_legacy_f32", [](float a, float b, float c) {
    return a == 0 || b == 0 ? c : unfused_multiply_add(a, b, c);
  });
  add_arithmetic<float>(table, "_f32");
  add_arithmetic<f16>(table, "_f16");
  add_arithmetic<double>(table, "_f64");
  add_approximations<float>(table, "_f32");
  add_approximations<f16>(table, "_f16");
  add_approximations<double>(table, "_f64");
  add_narrow_arithmetic<float>(table, "_f32");
  add_narrow_arithmetic<f16>(table, "_f16");
  add_mixed_precision(table);
  add_conversions(table);
}

}  // namespace ruddle::hipsim
