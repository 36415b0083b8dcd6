// The vector ALU's integer and bit instructions.

#include "isa/lane_function.h"

namespace ruddle::hipsim {
namespace {

u32 low24(u32 a) { return a & 0xffffff; }
i64 signed24(i32 a) { return bit_field(a, 0, 24); }
u64 join(u32 high, u32 low) { return u64{high} << 32 | low; }

Carried<u32> add_with_carry(u32 a, u32 b, bool carry) {
  const u32 sum = a + b + carry;
  return {sum, carry ? sum <= a : sum < a};
}
Carried<u32> subtract_with_borrow(u32 a, u32 b, bool borrow) {
  return {a - b - borrow, borrow ? a <= b : a < b};
}

// One byte of v_perm_b32: selectors 0 to 7 pick a byte, 8 to 11 spread a sign, 12 is 0x00 and the rest 0xff.
u32 select_byte(u32 high, u32 low, u32 selector) {
  const u32 byte = (selector & 4 ? high : low) >> (selector & 3) * 8 & 0xff;
  const u32 sign = (selector & 2 ? high : low) >> (selector & 1 ? 31 : 15) & 1;
  if (selector < 8) return byte;
  return (selector < 12 ? sign != 0 : selector > 12) ? 0xff : 0;
}

// A and B say whether each source's elements are signed.
template <int kBits, class A, class B>
i32 dot(A a, B b) {
  u32 sum = 0;
#pragma unroll
  for (int at = 0; at < 32; at += kBits) {
    sum += static_cast<u32>(bit_field(a, at, kBits)) * static_cast<u32>(bit_field(b, at, kBits));
  }
  return sum;
}

template <int kBits, class A, class B, class Sum>
void add_dot(VectorTable& t, std::string_view names) {
  t.define(names, [](A a, B b, u32 c) { return dot<kBits>(a, b) + c; }, Packing::kDot);
  if constexpr (kBits < 16) {
    t.define(
        spell("", names, "+clamp"), [](A a, B b, Sum c) { return saturate<Sum>(i64{dot<kBits>(a, b)} + c); },
        Packing::kDot);
  }
}

// The decoder turns the neg_lo of the mixed-sign forms into a suffix that gives each source's sign.
void add_dots(VectorTable& t) {
  add_dot<8, i32, i32, i32>(t, "v_dot4_i32_i8 v_dot4_i32_iu8+ii");
  add_dot<8, i32, u32, i32>(t, "v_dot4_i32_iu8+iu");
  add_dot<8, u32, i32, i32>(t, "v_dot4_i32_iu8+ui");
  add_dot<8, u32, u32, i32>(t, "v_dot4_i32_iu8+uu");
  add_dot<8, u32, u32, u32>(t, "v_dot4_u32_u8");
  add_dot<4, i32, i32, i32>(t, "v_dot8_i32_i4 v_dot8_i32_iu4+ii");
  add_dot<4, i32, u32, i32>(t, "v_dot8_i32_iu4+iu");
  add_dot<4, u32, i32, i32>(t, "v_dot8_i32_iu4+ui");
  add_dot<4, u32, u32, i32>(t, "v_dot8_i32_iu4+uu");
  add_dot<4, u32, u32, u32>(t, "v_dot8_u32_u4");
  add_dot<16, i32, i32, i32>(t, "v_dot2_i32_i16");
  add_dot<16, u32, u32, u32>(t, "v_dot2_u32_u16");
  t.define_accumulating("v_dot2c_i32_i16", [](i32 a, i32 b, u32 c) { return dot<16>(a, b) + c; });
  t.define_accumulating("v_dot4c_i32_i8", [](i32 a, i32 b, u32 c) { return dot<8>(a, b) + c; });
  t.define_accumulating("v_dot8c_i32_i4", [](i32 a, i32 b, u32 c) { return dot<4>(a, b) + c; });
}

void add_sums(VectorTable& t) {
  t.define("v_add_u32 v_add_nc_u32 v_add_i32 v_add_nc_i32", [](u32 a, u32 b) { return a + b; });
  t.define("v_sub_u32 v_sub_nc_u32 v_sub_i32 v_sub_nc_i32", [](u32 a, u32 b) { return a - b; });
  t.define("v_subrev_u32 v_subrev_nc_u32", [](u32 a, u32 b) { return b - a; });
  t.define("v_add_u32+clamp v_add_nc_u32+clamp", [](u32 a, u32 b) { return saturate<u32>(i64{a} + b); });
  t.define("v_sub_u32+clamp v_sub_nc_u32+clamp", [](u32 a, u32 b) { return a - std::min(a, b); });
  t.define("v_subrev_u32+clamp v_subrev_nc_u32+clamp", [](u32 a, u32 b) { return b - std::min(a, b); });
  t.define("v_add_i32+clamp v_add_nc_i32+clamp", [](i32 a, i32 b) { return saturate<i32>(i64{a} + b); });
  t.define("v_sub_i32+clamp v_sub_nc_i32+clamp", [](i32 a, i32 b) { return saturate<i32>(i64{a} - b); });
  t.define("v_add_co_u32", [](u32 a, u32 b) { return add_with_carry(a, b, false); });
  t.define("v_sub_co_u32", [](u32 a, u32 b) { return subtract_with_borrow(a, b, false); });
  t.define("v_subrev_co_u32", [](u32 a, u32 b) { return subtract_with_borrow(b, a, false); });
  t.define("v_addc_co_u32 v_add_co_ci_u32", [](u32 a, u32 b, bool c) { return add_with_carry(a, b, c); });
  t.define("v_subb_co_u32 v_sub_co_ci_u32",
           [](u32 a, u32 b, bool c) { return subtract_with_borrow(a, b, c); });
  t.define("v_subbrev_co_u32 v_subrev_co_ci_u32",
           [](u32 a, u32 b, bool c) { return subtract_with_borrow(b, a, c); });
  t.define("v_add3_u32", [](u32 a, u32 b, u32 c) { return a + b + c; });
  t.define("v_xad_u32", [](u32 a, u32 b, u32 c) { return (a ^ b) + c; });
  t.define("v_lshl_add_u32", [](u32 a, u32 n, u32 c) { return (a << (n & 31)) + c; });
  t.define("v_add_lshl_u32", [](u32 a, u32 b, u32 n) { return (a + b) << (n & 31); });
  t.define("v_lshl_add_u64", [](u64 a, u32 n, u64 c) { return (a << (n & 7)) + c; });
  t.define("v_sad_u32", [](u32 a, u32 b, u32 c) { return std::max(a, b) - std::min(a, b) + c; });
  t.define("v_sad_u8", [](u32 a, u32 b, u32 c) {
    for (int at = 0; at < 32; at += 8) c += std::abs(static_cast<i32>((a >> at & 0xff) - (b >> at & 0xff)));
    return c;
  });
}

void add_products(VectorTable& t) {
  t.define("v_mul_lo_u32", [](u32 a, u32 b) { return a * b; });
  t.define("v_mul_hi_u32", [](u32 a, u32 b) -> u32 { return u64{a} * b >> 32; });
  t.define("v_mul_hi_i32", [](i32 a, i32 b) -> i32 { return i64{a} * b >> 32; });
  t.define("v_mul_u32_u24", [](u32 a, u32 b) { return low24(a) * low24(b); });
  t.define("v_mul_i32_i24", [](i32 a, i32 b) -> u32 { return signed24(a) * signed24(b); });
  t.define("v_mul_hi_u32_u24", [](u32 a, u32 b) -> u32 { return u64{low24(a)} * low24(b) >> 32; });
  t.define("v_mul_hi_i32_i24", [](i32 a, i32 b) -> u32 { return signed24(a) * signed24(b) >> 32; });
  t.define("v_mad_u32_u24", [](u32 a, u32 b, u32 c) { return low24(a) * low24(b) + c; });
  t.define("v_mad_i32_i24", [](i32 a, i32 b, u32 c) -> u32 { return signed24(a) * signed24(b) + c; });
  t.define("v_mad_u32_u16", [](u16 a, u16 b, u32 c) { return u32{a} * b + c; });
  t.define("v_mad_i32_i16", [](i16 a, i16 b, u32 c) { return a * b + c; });
  t.define("v_mad_u64_u32 v_mad_co_u64_u32", [](u32 a, u32 b, u64 c) {
    const u64 sum = u64{a} * b + c;
    return Carried<u64>{sum, sum < c};
  });
  t.define("v_mad_i64_i32 v_mad_co_i64_i32", [](i32 a, i32 b, i64 c) {
    const i64 product = i64{a} * b;
    const i64 sum = static_cast<u64>(product) + c;
    return Carried<i64>{sum, ((product ^ c) < 0 ? sum : c) < 0};  // bit 64 of the exact sum
  });
}

void add_bit_operations(VectorTable& t) {
  t.define("v_mov_b32 v_accvgpr_read_b32 v_accvgpr_write_b32 v_accvgpr_mov_b32", [](u32 a) { return a; });
  t.define("v_mov_b64", [](u64 a) { return a; });
  t.define("v_pk_mov_b32", [](u64 a, u64 b) { return join(b, a); });  // of the words that op_sel picks
  t.define("v_cndmask_b32", [](u32 a, u32 b, bool pick_b) { return pick_b ? b : a; });
  t.define("v_not_b32", [](u32 a) { return ~a; });
  t.define("v_and_b32", [](u32 a, u32 b) { return a & b; });
  t.define("v_or_b32", [](u32 a, u32 b) { return a | b; });
  t.define("v_xor_b32", [](u32 a, u32 b) { return a ^ b; });
  t.define("v_xnor_b32", [](u32 a, u32 b) { return ~(a ^ b); });
  t.define("v_or3_b32", [](u32 a, u32 b, u32 c) { return a | b | c; });
  t.define("v_xor3_b32", [](u32 a, u32 b, u32 c) { return a ^ b ^ c; });
  t.define("v_and_or_b32", [](u32 a, u32 b, u32 c) { return (a & b) | c; });
  t.define("v_lshl_or_b32", [](u32 a, u32 n, u32 c) { return a << (n & 31) | c; });
  t.define("v_lshlrev_b32", [](u32 n, u32 a) { return a << (n & 31); });
  t.define("v_lshrrev_b32", [](u32 n, u32 a) { return a >> (n & 31); });
  t.define("v_ashrrev_i32", [](u32 n, i32 a) { return a >> (n & 31); });
  t.define("v_lshlrev_b64", [](u32 n, u64 a) { return a << (n & 63); });
  t.define("v_lshrrev_b64", [](u32 n, u64 a) { return a >> (n & 63); });
  t.define("v_ashrrev_i64", [](u32 n, i64 a) { return a >> (n & 63); });
  t.define("v_bfe_u32", [](u32 a, u32 at, u32 width) { return bit_field(a, at & 31, width & 31); });
  t.define("v_bfe_i32", [](i32 a, u32 at, u32 width) { return bit_field(a, at & 31, width & 31); });
  t.define("v_bfi_b32", [](u32 mask, u32 a, u32 b) { return (mask & a) | (~mask & b); });
  t.define("v_bfm_b32", [](u32 width, u32 at) { return ((1U << (width & 31)) - 1) << (at & 31); });
  t.define("v_alignbit_b32", [](u32 a, u32 b, u32 n) -> u32 { return join(a, b) >> (n & 31); });
  t.define("v_alignbyte_b32", [](u32 a, u32 b, u32 n) -> u32 { return join(a, b) >> (n & 3) * 8; });
  t.define("v_perm_b32", [](u32 a, u32 b, u32 s) {
    return select_byte(a, b, s & 0xff) | select_byte(a, b, s >> 8 & 0xff) << 8 |
           select_byte(a, b, s >> 16 & 0xff) << 16 | select_byte(a, b, s >> 24) << 24;
  });
  t.define("v_bfrev_b32", [](u32 a) { return __builtin_bitreverse32(a); });
  t.define("v_bcnt_u32_b32", [](u32 a, u32 b) { return std::popcount(a) + b; });
  t.define("v_ffbh_u32 v_clz_i32_u32", [](u32 a) { return leading_zeros(a); });
  t.define("v_ffbl_b32 v_ctz_i32_b32", [](u32 a) { return trailing_zeros(a); });
  t.define("v_ffbh_i32 v_cls_i32", [](i32 a) { return leading_sign_bits(a); });
}

template <class T>
void add_extremes(VectorTable& t, const std::string& type) {
  using std::max;
  using std::min;
  const auto smaller = [](T a, T b) -> T { return min(a, b); };
  const auto larger = [](T a, T b) -> T { return max(a, b); };
  t.define("v_min" + type, smaller);
  t.define("v_max" + type, larger);
  t.define("v_min3" + type, [](T a, T b, T c) -> T { return min(min(a, b), c); });
  t.define("v_max3" + type, [](T a, T b, T c) -> T { return max(max(a, b), c); });
  t.define("v_med3" + type, [](T a, T b, T c) -> T { return max(min(a, b), min(max(a, b), c)); });
  if constexpr (sizeof(T) == 2) {
    t.define_packed("v_pk_min" + type, smaller);
    t.define_packed("v_pk_max" + type, larger);
  } else {
    t.define("v_minmax" + type, [](T a, T b, T c) -> T { return max(min(a, b), c); });
    t.define("v_maxmin" + type, [](T a, T b, T c) -> T { return min(max(a, b), c); });
  }
}

void add_16_bit(VectorTable& t) {
  const auto plain_and_packed = [&](std::string_view names, auto body) {
    t.define(spell("v_", names, ""), body);
    t.define_packed(spell("v_pk_", names, ""), body);
  };
  plain_and_packed("add_u16 add_nc_u16 add_i16 add_nc_i16", [](u16 a, u16 b) -> u16 { return a + b; });
  plain_and_packed("sub_u16 sub_nc_u16 sub_i16 sub_nc_i16", [](u16 a, u16 b) -> u16 { return a - b; });
  plain_and_packed("add_u16+clamp add_nc_u16+clamp", [](u16 a, u16 b) { return saturate<u16>(a + b); });
  plain_and_packed("sub_u16+clamp sub_nc_u16+clamp", [](u16 a, u16 b) { return saturate<u16>(a - b); });
  plain_and_packed("add_i16+clamp add_nc_i16+clamp", [](i16 a, i16 b) { return saturate<i16>(a + b); });
  plain_and_packed("sub_i16+clamp sub_nc_i16+clamp", [](i16 a, i16 b) { return saturate<i16>(a - b); });
  plain_and_packed("mul_lo_u16", [](u16 a, u16 b) -> u16 { return u32{a} * b; });
  plain_and_packed("mad_u16 mad_i16 mad_legacy_u16 mad_legacy_i16",
                   [](u16 a, u16 b, u16 c) -> u16 { return u32{a} * b + c; });
  plain_and_packed("lshlrev_b16", [](u16 n, u16 a) -> u16 { return a << (n & 15); });
  plain_and_packed("lshrrev_b16", [](u16 n, u16 a) -> u16 { return a >> (n & 15); });
  plain_and_packed("ashrrev_i16", [](u16 n, i16 a) -> i16 { return a >> (n & 15); });
  t.define("v_subrev_u16", [](u16 a, u16 b) -> u16 { return b - a; });
  t.define("v_mov_b16", [](u16 a) { return a; });
  t.define("v_not_b16", [](u16 a) -> u16 { return ~a; });
  t.define("v_and_b16", [](u16 a, u16 b) -> u16 { return a & b; });
  t.define("v_or_b16", [](u16 a, u16 b) -> u16 { return a | b; });
  t.define("v_xor_b16", [](u16 a, u16 b) -> u16 { return a ^ b; });
  t.define("v_cndmask_b16", [](u16 a, u16 b, bool pick_b) { return pick_b ? b : a; });
  t.define("v_cvt_i32_i16", [](i16 a) -> i32 { return a; });
  t.define("v_cvt_u32_u16", [](u16 a) -> u32 { return a; });
  t.define("v_cvt_pk_i16_i32", [](i32 a, i32 b) { return pack(saturate<i16>(a), saturate<i16>(b)); });
  t.define("v_cvt_pk_u16_u32", [](u32 a, u32 b) { return pack(saturate<u16>(a), saturate<u16>(b)); });
  t.define("v_ashr_pk_i8_i32", [](i32 a, i32 b, u32 n) -> u16 {
    return static_cast<u8>(saturate<i8>(a >> (n & 31))) | static_cast<u8>(saturate<i8>(b >> (n & 31))) << 8;
  });
  t.define("v_ashr_pk_u8_i32", [](i32 a, i32 b, u32 n) -> u16 {
    return saturate<u8>(a >> (n & 31)) | saturate<u8>(b >> (n & 31)) << 8;
  });
}

}  // namespace

void add_integer_functions(VectorTable& table) {
  add_sums(table);
  add_products(table);
  add_dots(table);
  add_bit_operations(table);
  add_extremes<i32>(table, "_i32");
  add_extremes<u32>(table, "_u32");
  add_extremes<i16>(table, "_i16");
  add_extremes<u16>(table, "_u16");
  add_16_bit(table);
}

}  // namespace ruddle::hipsim
