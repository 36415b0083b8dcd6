// The vector ALU's comparisons.

#include "isa/lane_function.h"

namespace ruddle::hipsim {
namespace {

// The bit of v_cmp_class's mask: signalling NaN, quiet NaN, then from -infinity up to +infinity.
template <class T, int kFractionBits>
int float_class(T value) {
  using Bits = RegisterBits<T>;
  constexpr Bits kSign = Bits{1} << (sizeof(T) * 8 - 1);
  constexpr Bits kSmallestNormal = Bits{1} << kFractionBits;
  constexpr Bits kInfinity = kSign - kSmallestNormal;
  const Bits magnitude = to_bits(value) & ~kSign;
  if (magnitude > kInfinity) return (magnitude & kSmallestNormal / 2) != 0;
  const int rank = (magnitude > 0) + (magnitude >= kSmallestNormal) + (magnitude == kInfinity);
  return to_bits(value) & kSign ? 5 - rank : 6 + rank;
}

template <class Body>
void define_both(VectorTable& table, std::string_view names, std::string_view type, Body body) {
  table.define(spell("v_cmp_", names, type), body);
  table.define(spell("v_cmpx_", names, type), body);
}

template <class T, int kFractionBits = 0>
void add_comparisons(VectorTable& table, std::string_view type) {
  for_each_comparison<T>(
      [&](std::string_view names, auto compare) { define_both(table, names, type, compare); });
  if constexpr (kFractionBits > 0) {
    using Mask = std::conditional_t<sizeof(T) == 2, u16, u32>;
    define_both(table, "class", type,
                [](T a, Mask mask) { return (mask >> float_class<T, kFractionBits>(a) & 1) != 0; });
  }
}

}  // namespace

void add_comparison_functions(VectorTable& table) {
  add_comparisons<f16, 10>(table, "_f16");
  add_comparisons<float, 23>(table, "_f32");
  add_comparisons<double, 52>(table, "_f64");
  add_comparisons<i16>(table, "_i16");
  add_comparisons<u16>(table, "_u16");
  add_comparisons<i32>(table, "_i32");
  add_comparisons<u32>(table, "_u32");
  add_comparisons<i64>(table, "_i64");
  add_comparisons<u64>(table, "_u64");
}

}  // namespace ruddle::hipsim
