#pragma once

#include <span>
#include <vector>

#include "backends/cpu/kernels.h"

namespace ruddle::cpu {

// The filters and the draw of ops/sampling.h, without sorting.
class Sampler {
 public:
  explicit Sampler(const Kernels& kernels) : kernels_(kernels) {}

  // The logits are adjusted already.
  Token pick(std::span<const float> logits, const SamplingSettings& settings, uint64_t draw_key);

 private:
  float kth_largest(std::span<const float> values, int k);
  void gather(std::span<const float> logits, float threshold);
  void drop_below(float threshold);
  float top_p_threshold(float best, float top_p);
  Token draw(float best, float temperature, uint64_t draw_key);

  const Kernels& kernels_;
  std::vector<float> maxima_;  // Of each chunk of logits.
  // The tokens still in the running are the first count_ of these, in rising order of id.
  int count_ = 0;
  std::vector<Token> tokens_;
  std::vector<float> logits_;
  std::vector<float> weights_;
  std::vector<float> scratch_;
};

}  // namespace ruddle::cpu
