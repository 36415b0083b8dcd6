// What comes before and after a matrix product.
#include "backends/cpu/kernels/declarations.h"
#include "backends/cpu/kernels/isa.h"

namespace ruddle::cpu::RUDDLE_ISA {

void rms_norm(const float* in, const float* weights, float epsilon, int count, float* out) {
  using Wide = Vector<float, 2 * kLanes>;
  Wide partial = 0;
  int i = 0;
  for (; i + 2 * kLanes <= count; i += 2 * kLanes) partial += load<Wide>(in + i) * load<Wide>(in + i);
  float squares = sum_of(partial);
  for (; i < count; ++i) squares += in[i] * in[i];

  const float scale = 1 / __builtin_sqrtf(squares / static_cast<float>(count) + epsilon);
  for (i = 0; i + kLanes <= count; i += kLanes)
    store(out + i, load_floats(in + i) * scale * load_floats(weights + i));
  for (; i < count; ++i) out[i] = in[i] * scale * weights[i];
}

void quantize(const float* in, int stretches, QuantizedStretch* out) {
  using GroupFloats = Vector<float, kGroup>;
  using GroupInts = Vector<int32_t, kGroup>;
  constexpr float kLeastPeak = 1e-30F;  // Keeps the reciprocal finite.
  for (QuantizedStretch* stretch = out; stretch < out + stretches; ++stretch) {
    for (int group = 0; group < kStretchGroups; ++group, in += kGroup) {
      const auto values = load<GroupFloats>(in);
      // Compared as integers, a NaN is the peak, and so reaches the products.
      const float peak = max(kLeastPeak, as<float>(__builtin_reduce_max(as<GroupInts>(values) & 0x7FFFFFFF)));
      const GroupFloats biased = values * (127 / peak) + kRoundingBias;
      const auto bytes = __builtin_convertvector(as<GroupInts>(biased), Vector<int8_t, kGroup>);
      store(stretch->codes + group * kGroup, bytes);
      store(stretch->nibble_order[group % 2][0][group / 2], bytes.lo);
      store(stretch->nibble_order[group % 2][1][group / 2], bytes.hi);

      const GroupFloats codes = biased - kRoundingBias;
      const float scale = peak * (1.0F / 127);
      const float first_half = scale * sum_of(codes.lo);
      const float second_half = scale * sum_of(codes.hi);
      stretch->scales[group] = scale;
      stretch->sums[group] = first_half + second_half;
      stretch->half_sums[2 * group] = first_half;
      stretch->half_sums[2 * group + 1] = second_half;
    }
  }
}

void store_products(const float* products, const float* bias, bool add, int count, float* out) {
  const auto finish = [&]<class V>(int i) RUDDLE_INLINE_LAMBDA {
    V value = load<V>(products + i);
    if (bias != nullptr) value += load<V>(bias + i);
    if (add) value += load<V>(out + i);
    store(out + i, value);
  };
  int i = 0;
  for (; i + kLanes <= count; i += kLanes) finish.operator()<Floats>(i);
  for (; i < count; ++i) finish.operator()<float>(i);
}

void store_gated(const float* gate, const float* up, int count, float* out) {
  for (int i = 0; i < count; i += kLanes) {
    const Floats gates = load_floats(gate + i);
    const Floats results = gates / (1 + exponential(-gates)) * load_floats(up + i);
    if (i + kLanes <= count) {
      store(out + i, results);
    } else {
      for (int lane = 0; i + lane < count; ++lane) out[i + lane] = results[lane];
    }
  }
}

}  // namespace ruddle::cpu::RUDDLE_ISA
