// The scalar ALU.

#include <array>

#include "base/error.h"
#include "isa/numbers.h"

namespace ruddle::hipsim {
namespace {

// A result together with the condition code that it leaves.
template <class T>
struct Flagged {
  T value;
  bool scc;
};

template <class T>
Flagged<T> nonzero(T value) {
  return {value, value != 0};
}

Flagged<u32> with_carry(u64 wide) { return {static_cast<u32>(wide), wide >> 32 != 0}; }
Flagged<i32> with_overflow(i64 wide) { return {static_cast<i32>(wide), wide != static_cast<i32>(wide)}; }

// Where the sources come from, beyond the operands that are written out. A bool is the condition code.
enum class Form {
  kPlain,
  kDestinationFirst,  // the old result is the first source
  kDestinationLast,
  kSaveExec,   // EXEC is the last source and takes the result; the destination takes the old EXEC
  kWriteExec,  // likewise, but the destination takes the new EXEC
};

struct ScalarFunction {
  void (*compute)(Wave& wave, int destination, const Uniform* sources);
  ValueType types[3];
  size_t arity;
  bool compares;
  Form form;
};

template <class T>
void set_result(Wave& wave, int destination, T value) {
  wave.set_scalar(destination, to_bits(value));
}
template <class T>
void set_result(Wave& wave, int destination, Flagged<T> result) {
  set_result(wave, destination, result.value);
  wave.scalars[kScc] = result.scc;
}
void set_result(Wave& wave, int /*destination*/, bool scc) { wave.scalars[kScc] = scc; }

template <class Body, class Result, class... Sources>
ScalarFunction describe(Result (Body::*)(Sources...) const, Form form) {
  const auto compute = [](Wave& wave, int destination, const Uniform* sources) {
    [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
      set_result(wave, destination,
                 Body{}(from_bits<Sources>(sources[kIndex].template read<RegisterBits<Sources>>(wave))...));
    }(std::index_sequence_for<Sources...>{});
  };
  return {compute, {value_type_of<Sources>()...}, sizeof...(Sources), std::is_same_v<Result, bool>, form};
}

struct ScalarTable : MnemonicTable<ScalarFunction> {
  // The lambda's parameter and result types are those of the operands.
  template <class Body>
  void define(std::string_view names, Body /*body*/, Form form = Form::kPlain) {
    add(names, describe(&Body::operator(), form));
  }
};

template <class T>
void add_bitwise(ScalarTable& t, const std::string& type) {
  constexpr u32 kShiftMask = sizeof(T) * 8 - 1;
  const auto logic = [&](std::string_view names, auto body) {
    t.define(spell("s_", names, type), body);
    t.define(spell("s_", names, "_saveexec" + type), body, Form::kSaveExec);
    t.define(spell("s_", names, "_wrexec" + type), body, Form::kWriteExec);
  };
  logic("and", [](T a, T b) { return nonzero<T>(a & b); });
  logic("or", [](T a, T b) { return nonzero<T>(a | b); });
  logic("xor", [](T a, T b) { return nonzero<T>(a ^ b); });
  logic("nand", [](T a, T b) { return nonzero<T>(~(a & b)); });
  logic("nor", [](T a, T b) { return nonzero<T>(~(a | b)); });
  logic("xnor", [](T a, T b) { return nonzero<T>(~(a ^ b)); });
  logic("andn2 and_not1", [](T a, T b) { return nonzero<T>(a & ~b); });
  logic("orn2 or_not1", [](T a, T b) { return nonzero<T>(a | ~b); });
  logic("andn1 and_not0", [](T a, T b) { return nonzero<T>(~a & b); });
  logic("orn1 or_not0", [](T a, T b) { return nonzero<T>(~a | b); });
  t.define("s_mov" + type, [](T a) { return a; });
  t.define("s_not" + type, [](T a) { return nonzero<T>(~a); });
  t.define("s_cselect" + type, [](T a, T b, bool scc) { return scc ? a : b; });
  t.define("s_lshl" + type, [](T a, u32 n) { return nonzero<T>(a << (n & kShiftMask)); });
  t.define("s_lshr" + type, [](T a, u32 n) { return nonzero<T>(a >> (n & kShiftMask)); });
  t.define("s_bfm" + type,
           [](u32 width, u32 at) { return ((T{1} << (width & kShiftMask)) - 1) << (at & kShiftMask); });
  t.define("s_brev" + type, [](T a) { return __builtin_elementwise_bitreverse(a); });
  t.define("s_bcnt0_i32" + type, [](T a) { return nonzero<u32>(std::popcount<T>(~a)); });
  t.define("s_bcnt1_i32" + type, [](T a) { return nonzero<u32>(std::popcount(a)); });
  t.define(spell("s_", "ff1_i32 ctz_i32", type), [](T a) { return trailing_zeros(a); });
  t.define("s_flbit_i32" + type + " s_clz_i32_u" + type.substr(2), [](T a) { return leading_zeros(a); });
  t.define("s_bitcmp0" + type, [](T a, u32 n) { return (a >> (n & kShiftMask) & 1) == 0; });
  t.define("s_bitcmp1" + type, [](T a, u32 n) { return (a >> (n & kShiftMask) & 1) != 0; });
  t.define(
      "s_bitset0" + type, [](u32 n, T old) { return old & ~(T{1} << (n & kShiftMask)); },
      Form::kDestinationLast);
  t.define(
      "s_bitset1" + type, [](u32 n, T old) { return old | T{1} << (n & kShiftMask); },
      Form::kDestinationLast);
}

void add_integer_arithmetic(ScalarTable& t) {
  t.define("s_add_u32 s_add_co_u32", [](u32 a, u32 b) { return with_carry(u64{a} + b); });
  t.define("s_sub_u32 s_sub_co_u32", [](u32 a, u32 b) { return with_carry(u64{a} - b); });
  t.define("s_add_i32 s_add_co_i32", [](i32 a, i32 b) { return with_overflow(i64{a} + b); });
  t.define("s_sub_i32 s_sub_co_i32", [](i32 a, i32 b) { return with_overflow(i64{a} - b); });
  t.define("s_addc_u32 s_add_co_ci_u32", [](u32 a, u32 b, bool c) { return with_carry(u64{a} + b + c); });
  t.define("s_subb_u32 s_sub_co_ci_u32", [](u32 a, u32 b, bool c) { return with_carry(u64{a} - b - c); });
  t.define("s_add_nc_u64", [](u64 a, u64 b) { return a + b; });
  t.define("s_sub_nc_u64", [](u64 a, u64 b) { return a - b; });
  t.define("s_mul_u64", [](u64 a, u64 b) { return a * b; });
  t.define("s_mul_i32", [](u32 a, u32 b) { return a * b; });
  t.define("s_mul_hi_u32", [](u32 a, u32 b) -> u32 { return u64{a} * b >> 32; });
  t.define("s_mul_hi_i32", [](i32 a, i32 b) -> i32 { return i64{a} * b >> 32; });
  t.define("s_min_i32", [](i32 a, i32 b) { return Flagged<i32>{std::min(a, b), a < b}; });
  t.define("s_min_u32", [](u32 a, u32 b) { return Flagged<u32>{std::min(a, b), a < b}; });
  t.define("s_max_i32", [](i32 a, i32 b) { return Flagged<i32>{std::max(a, b), a >= b}; });
  t.define("s_max_u32", [](u32 a, u32 b) { return Flagged<u32>{std::max(a, b), a >= b}; });
  t.define("s_abs_i32", [](i32 a) { return nonzero<u32>(std::abs(i64{a})); });
  t.define("s_absdiff_i32",
           [](u32 a, u32 b) { return nonzero<u32>(std::abs(i64{static_cast<i32>(a - b)})); });
  t.define("s_ashr_i32", [](i32 a, u32 n) { return nonzero(a >> (n & 31)); });
  t.define("s_ashr_i64", [](i64 a, u32 n) { return nonzero(a >> (n & 63)); });
  t.define("s_lshl1_add_u32", [](u32 a, u32 b) { return with_carry((u64{a} << 1) + b); });
  t.define("s_lshl2_add_u32", [](u32 a, u32 b) { return with_carry((u64{a} << 2) + b); });
  t.define("s_lshl3_add_u32", [](u32 a, u32 b) { return with_carry((u64{a} << 3) + b); });
  t.define("s_lshl4_add_u32", [](u32 a, u32 b) { return with_carry((u64{a} << 4) + b); });
  t.define("s_bfe_u32", [](u32 a, u32 f) { return nonzero(bit_field(a, f & 31, f >> 16 & 127)); });
  t.define("s_bfe_i32", [](i32 a, u32 f) { return nonzero(bit_field(a, f & 31, f >> 16 & 127)); });
  t.define("s_bfe_u64", [](u64 a, u32 f) { return nonzero(bit_field(a, f & 63, f >> 16 & 127)); });
  t.define("s_bfe_i64", [](i64 a, u32 f) { return nonzero(bit_field(a, f & 63, f >> 16 & 127)); });
  t.define("s_flbit_i32 s_cls_i32", [](i32 a) { return leading_sign_bits(a); });
  t.define("s_sext_i32_i8", [](i32 a) { return bit_field(a, 0, 8); });
  t.define("s_sext_i32_i16", [](i32 a) { return bit_field(a, 0, 16); });
  t.define("s_pack_ll_b32_b16", [](u32 a, u32 b) { return pack(a, b); });
  t.define("s_pack_lh_b32_b16", [](u32 a, u32 b) { return pack(a, b >> 16); });
  t.define("s_pack_hl_b32_b16", [](u32 a, u32 b) { return pack(a >> 16, b); });
  t.define("s_pack_hh_b32_b16", [](u32 a, u32 b) { return pack(a >> 16, b >> 16); });
}

// Instructions with a 16-bit immediate.
void add_short_immediates(ScalarTable& t) {
  t.define("s_movk_i32", [](i16 k) -> i32 { return k; });
  t.define(
      "s_cmovk_i32", [](i16 k, i32 old, bool scc) -> i32 { return scc ? k : old; }, Form::kDestinationLast);
  t.define(
      "s_addk_i32 s_addk_co_i32", [](i32 a, i16 k) { return with_overflow(i64{a} + k); },
      Form::kDestinationFirst);
  t.define("s_mulk_i32", [](u32 a, i16 k) { return a * k; }, Form::kDestinationFirst);
  for_each_comparison<i32>([&]<class Compare>(std::string_view names, Compare) {
    t.define(spell("s_cmpk_", names, "_i32"), [](i32 a, i16 k) { return Compare{}(a, k); });
  });
  for_each_comparison<u32>([&]<class Compare>(std::string_view names, Compare) {
    t.define(spell("s_cmpk_", names, "_u32"), [](u32 a, u16 k) { return Compare{}(a, k); });
  });
}

template <class T>
void add_comparisons(ScalarTable& t, std::string_view type) {
  for_each_comparison<T>(
      [&](std::string_view names, auto compare) { t.define(spell("s_cmp_", names, type), compare); });
}

template <class T>
void add_float_arithmetic(ScalarTable& t, const std::string& type) {
  add_comparisons<T>(t, type);
  t.define("s_add" + type, [](T a, T b) -> T { return a + b; });
  t.define("s_sub" + type, [](T a, T b) -> T { return a - b; });
  t.define("s_mul" + type, [](T a, T b) -> T { return a * b; });
  t.define(spell("s_", "min min_num", type), [](T a, T b) { return min_number(a, b); });
  t.define(spell("s_", "max max_num", type), [](T a, T b) { return max_number(a, b); });
  t.define("s_minimum" + type, [](T a, T b) { return minimum(a, b); });
  t.define("s_maximum" + type, [](T a, T b) { return maximum(a, b); });
  const auto fma = [](T a, T b, T c) -> T { return __builtin_fmaf(a, b, c); };
  t.define(spell("s_", "fmaak fmamk", type), fma);
  t.define("s_fmac" + type, fma, Form::kDestinationLast);
  t.define("s_ceil" + type, [](T a) -> T { return __builtin_ceilf(a); });
  t.define("s_floor" + type, [](T a) -> T { return __builtin_floorf(a); });
  t.define("s_trunc" + type, [](T a) -> T { return __builtin_truncf(a); });
  t.define("s_rndne" + type, [](T a) -> T { return __builtin_rintf(a); });
}

void add_conversions(ScalarTable& t) {
  t.define("s_cvt_f32_i32", [](i32 a) -> float { return a; });
  t.define("s_cvt_f32_u32", [](u32 a) -> float { return a; });
  t.define("s_cvt_i32_f32", [](float a) { return to_integer<i32>(a); });
  t.define("s_cvt_u32_f32", [](float a) { return to_integer<u32>(a); });
  t.define("s_cvt_f16_f32", [](float a) -> f16 { return a; });
  t.define("s_cvt_f32_f16", [](f16 a) -> float { return a; });
  t.define("s_cvt_hi_f32_f16", [](u32 a) -> float { return from_bits<f16>(a >> 16); });
  t.define("s_cvt_pk_rtz_f16_f32", [](float a, float b) {
    return pack(to_bits(to_f16_towards_zero(a)), to_bits(to_f16_towards_zero(b)));
  });
}

ScalarTable make_table() {
  ScalarTable table;
  add_bitwise<u32>(table, "_b32");
  add_bitwise<u64>(table, "_b64");
  add_integer_arithmetic(table);
  add_short_immediates(table);
  add_comparisons<i32>(table, "_i32");
  add_comparisons<u32>(table, "_u32");
  add_comparisons<u64>(table, "_u64");
  add_float_arithmetic<float>(table, "_f32");
  add_float_arithmetic<f16>(table, "_f16");
  add_conversions(table);
  return table;
}

std::vector<Operand> source_operands(const Assembly& assembly, const ScalarFunction& function) {
  const Operand& first = assembly.operand(0);
  const bool skip_first = !function.compares && function.form != Form::kDestinationFirst;
  std::vector<Operand> sources(assembly.operands.begin() + skip_first, assembly.operands.end());
  if (function.form == Form::kDestinationLast) sources.push_back(first);
  if (function.form == Form::kSaveExec || function.form == Form::kWriteExec)
    sources.push_back({Operand::kScalar, kExec});
  if (function.types[function.arity - 1] == ValueType::kLaneMask) sources.push_back({Operand::kScalar, kScc});
  if (sources.size() != function.arity) fail("unknown form of {}", assembly.mnemonic);
  return sources;
}

}  // namespace

OperationPtr decode_scalar_alu(Assembly& assembly) {
  static const ScalarTable kTable = make_table();
  const ScalarFunction* function = kTable.find(assembly.mnemonic);
  if (!function) return nullptr;
  const std::vector<Operand> operands = source_operands(assembly, *function);
  std::array<Uniform, 3> sources;
  for (size_t i = 0; i < operands.size(); ++i) sources[i] = Uniform(operands[i], function->types[i]);
  const int destination = function->compares ? kDiscard : assembly.scalar_destination(0);
  const auto compute = function->compute;
  if (function->form != Form::kSaveExec && function->form != Form::kWriteExec) {
    return make_operation([=](Wave& wave) { compute(wave, destination, sources.data()); });
  }
  const size_t bytes = is_64_bit(function->types[0]) ? 8 : 4;
  return make_operation([=, saves_old = function->form == Form::kSaveExec](Wave& wave) {
    const u64 old = wave.scalar<u64>(kExec);
    compute(wave, kExec, sources.data());
    const u64 saved = saves_old ? old : wave.scalar<u64>(kExec);
    std::memcpy(&wave.scalars[destination], &saved, bytes);
  });
}

}  // namespace ruddle::hipsim
