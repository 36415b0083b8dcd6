// The sampler's passes over a whole vocabulary.
#include "backends/cpu/kernels/declarations.h"
#include "backends/cpu/kernels/isa.h"

namespace ruddle::cpu::RUDDLE_ISA {
namespace {

constexpr float kInfinity = __builtin_inff();

// Lanes past the end get `filler`.
RUDDLE_INLINE Floats load_before(const float* values, int first, int end, float filler) {
  if (first + kLanes <= end) [[likely]] {
    return load_floats(values + first);
  }
  Floats lanes = filler;
  for (int lane = 0; first + lane < end; ++lane) lanes[lane] = values[first + lane];
  return lanes;
}

}  // namespace

bool chunk_maxima(const float* logits, int count, float* maxima) {
  Ints magnitudes = 0;  // As integers, NaNs are larger than infinity.
  for (int first = 0; first < count; first += kLogitChunk) {
    Floats best = -kInfinity;
    for (int i = first; i < first + kLogitChunk; i += kLanes) {
      const Floats values = load_before(logits, i, count, -kInfinity);
      best = max(best, values);
      magnitudes = max(magnitudes, as<Ints>(values) & 0x7FFFFFFF);
    }
    *maxima++ = max_of(best);
  }
  return max_of(magnitudes) <= as<int32_t>(kInfinity);
}

void softmax_weights(const float* logits, int count, float best, float temperature, float* weights) {
  for (int i = 0; i < count; i += kLanes) {
    const Floats values = exponential((load_before(logits, i, count, best) - best) / temperature);
    if (i + kLanes <= count) {
      store(weights + i, values);
    } else {
      for (int lane = 0; i + lane < count; ++lane) weights[i + lane] = values[lane];
    }
  }
}

double weight_from(const float* logits, const float* weights, int count, float threshold) {
  constexpr int kRun = 32 * kLanes;  // Short enough for f32 not to lose the small weights.
  double total = 0;
  for (int first = 0; first < count; first += kRun) {
    Floats sums = 0;
    for (int i = first; i < min(first + kRun, count); i += kLanes) {
      sums += load_before(logits, i, count, 0) >= threshold ? load_before(weights, i, count, 0) : Floats(0);
    }
    total += sum_of(sums);
  }
  return total;
}

void draw_uniforms(uint64_t draw_key, const Token* tokens, int count, float* uniforms) {
  for (int i = 0; i < count; ++i) uniforms[i] = draw_uniform(draw_key, tokens[i]);
}

}  // namespace ruddle::cpu::RUDDLE_ISA
