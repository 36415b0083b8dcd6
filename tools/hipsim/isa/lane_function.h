#pragma once

// The vector ALU's semantics are lambdas over one lane's values. This turns each into a loop over a row
// of lanes, which the host compiler vectorizes. Modifiers and EXEC are applied around it by the decoder.

#include <utility>

#include "isa/numbers.h"

namespace ruddle::hipsim {

// A result with a bit for a lane mask, such as a carry.
template <class T>
struct Carried {
  T value;
  bool carry;
};

// A 64-bit value takes two rows in succession. A lane's bool is a word of all ones or zeros.
using RowFunction = void (*)(u32* result, const u32* a, const u32* b, const u32* c);
inline constexpr int kCarryRow = 2;  // of `result`

enum class Packing : u8 {
  kNone,
  kPairs,  // VOP3P: op_sel and op_sel_hi pick each source's two 16-bit or 32-bit elements
  kDot,    // VOP3P with two packed sources and a plain sum
  kMixed,  // op_sel_hi says which sources are f16 rather than f32
};

struct LaneFunction {
  RowFunction compute;
  ValueType result;
  ValueType sources[3];
  int arity;
  bool carries;
  bool accumulates = false;  // the destination is also the last source
  Packing packing = Packing::kNone;
};

namespace lane_loops {

template <class T>
T load(const u32* rows, int lane) {
  if constexpr (sizeof(T) == 8) {
    return from_bits<T>(rows[lane] | u64{rows[kRowLanes + lane]} << 32);
  } else {
    return from_bits<T>(rows[lane]);
  }
}

template <class T>
void store(u32* rows, int lane, T value) {
  rows[lane] = to_bits(value);
  if constexpr (sizeof(T) == 8) rows[kRowLanes + lane] = to_bits(value) >> 32;
}

template <class T>
void store(u32* rows, int lane, Carried<T> result) {
  store(rows, lane, result.value);
  rows[kCarryRow * kRowLanes + lane] = to_bits(result.carry);
}

// The result may be one of the sources, which is safe as a lane touches only its own words.
template <int kCount, class Visit>
[[gnu::always_inline]] inline void vectorized_loop(Visit visit) {
#pragma clang loop vectorize(assume_safety) vectorize_width(8) interleave_count(4) unroll(disable)
  for (int i = 0; i < kCount; ++i) visit(i);
}

template <class Body, class... Sources>
void each_lane(u32* result, const u32* a, const u32* b, const u32* c) {
  const u32* const rows[] = {a, b, c};
  [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
    vectorized_loop<kRowLanes>([&](int lane) {
      [[clang::always_inline]] store(result, lane, Body{}(load<Sources>(rows[kIndex], lane)...));
    });
  }(std::index_sequence_for<Sources...>{});
}

template <class Body, class Element, class... Sources>
void each_element(u32* result, const u32* a, const u32* b, const u32* c) {
  const u32* const rows[] = {a, b, c};
  [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
    vectorized_loop<2 * kRowLanes>([&](int i) {
      reinterpret_cast<Element*>(result)[i] = Body{}(reinterpret_cast<const Sources*>(rows[kIndex])[i]...);
    });
  }(std::index_sequence_for<Sources...>{});
}

template <class Body, class Result, class... Sources>
LaneFunction describe(Result (Body::*)(Sources...) const) {
  return {each_lane<Body, Sources...>,
          value_type_of<Result>(),
          {value_type_of<Sources>()...},
          sizeof...(Sources),
          false};
}

template <class Body, class Result, class... Sources>
LaneFunction describe(Carried<Result> (Body::*)(Sources...) const) {
  return {each_lane<Body, Sources...>,
          value_type_of<Result>(),
          {value_type_of<Sources>()...},
          sizeof...(Sources),
          true};
}

template <class Body, class Result, class... Sources>
RowFunction elementwise(Result (Body::*)(Sources...) const) {
  return each_element<Body, Result, Sources...>;
}

}  // namespace lane_loops

// A name may end in `+clamp` for the saturating form of an integer instruction.
class VectorTable : public MnemonicTable<LaneFunction> {
 public:
  // The lambda's parameter and result types are those of the operands; bool stands for a lane mask.
  template <class Body>
  void define(std::string_view names, Body /*body*/, Packing packing = Packing::kNone) {
    LaneFunction function = lane_loops::describe(&Body::operator());
    function.packing = packing;
    add(names, function);
  }

  template <class Body>
  void define_accumulating(std::string_view names, Body /*body*/) {
    LaneFunction function = lane_loops::describe(&Body::operator());
    function.accumulates = true;
    add(names, function);
  }

  // The lambda computes one of the two elements.
  template <class Body>
  void define_packed(std::string_view names, Body /*body*/) {
    LaneFunction function = lane_loops::describe(&Body::operator());
    function.compute = lane_loops::elementwise(&Body::operator());
    function.packing = Packing::kPairs;
    add(names, function);
  }
};

void add_integer_functions(VectorTable& table);
void add_float_functions(VectorTable& table);
void add_comparison_functions(VectorTable& table);

}  // namespace ruddle::hipsim
