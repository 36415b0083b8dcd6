#include "backends/cpu/sampler.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <numeric>

namespace ruddle::cpu {
namespace {

constexpr float kLowest = std::numeric_limits<float>::lowest();

}  // namespace

Token Sampler::pick(std::span<const float> logits, const SamplingSettings& settings, uint64_t draw_key) {
  const int choices = static_cast<int>(logits.size());
  maxima_.resize(ceil_div(choices, kLogitChunk));
  if (!kernels_.chunk_maxima(logits.data(), choices, maxima_.data())) return kBrokenLogits;
  const auto best_chunk = std::ranges::max_element(maxima_);
  const float best = *best_chunk;
  if (std::isinf(best)) return kBrokenLogits;
  if (settings.temperature <= 0) {
    const auto chunk = logits.begin() + (best_chunk - maxima_.begin()) * kLogitChunk;
    return static_cast<Token>(std::find(chunk, logits.end(), best) - logits.begin());
  }

  tokens_.resize(choices);
  for (std::vector<float>* values : {&logits_, &weights_, &scratch_}) values->resize(choices);
  const float min_p_threshold =
      settings.min_p > 0 ? best + std::log(std::min(settings.min_p, 1.0F)) : kLowest;
  const bool has_top_p = settings.top_p < 1;
  // k chunks hold k tokens as good as the worst of their maxima. Top-p counts the tokens that min-p drops.
  gather(logits, std::max(has_top_p ? kLowest : min_p_threshold, kth_largest(maxima_, settings.top_k)));
  drop_below(kth_largest(std::span(logits_).first(count_), settings.top_k));
  if (has_top_p) drop_below(std::max(top_p_threshold(best, settings.top_p), min_p_threshold));
  return draw(best, settings.temperature, draw_key);
}

// The lowest float if there is no such value.
float Sampler::kth_largest(std::span<const float> values, int k) {
  if (k <= 0 || k > std::ssize(values)) return kLowest;
  const auto end = std::copy(values.begin(), values.end(), scratch_.begin());
  std::nth_element(scratch_.begin(), scratch_.begin() + k - 1, end, std::greater());
  return scratch_[k - 1];
}

void Sampler::gather(std::span<const float> logits, float threshold) {
  int count = 0;
  for (int chunk = 0; chunk < std::ssize(maxima_); ++chunk) {
    if (maxima_[chunk] < threshold) continue;
    const Token end = std::min<Token>((chunk + 1) * kLogitChunk, logits.size());
    for (Token token = chunk * kLogitChunk; token < end; ++token) {
      tokens_[count] = token;
      logits_[count] = logits[token];
      count += logits[token] >= threshold ? 1 : 0;
    }
  }
  count_ = count;
}

void Sampler::drop_below(float threshold) {
  if (threshold == kLowest) return;
  int kept = 0;
  for (int i = 0, count = count_; i < count; ++i) {
    const float logit = logits_[i];
    tokens_[kept] = tokens_[i];
    logits_[kept] = logit;
    kept += logit >= threshold ? 1 : 0;
  }
  count_ = kept;
}

// Bisects for the highest threshold that keeps enough weight.
float Sampler::top_p_threshold(float best, float top_p) {
  constexpr float kWeightlessGap = 64;
  constexpr int kMostHalvings = 32;
  kernels_.softmax_weights(logits_.data(), count_, best, 1, weights_.data());
  const auto weight_from = [&](float threshold) {
    return kernels_.weight_from(logits_.data(), weights_.data(), count_, threshold);
  };
  const double wanted = top_p * weight_from(kLowest);
  if (weight_from(best) >= wanted) return best;
  float enough = best - kWeightlessGap;
  float too_high = best;
  for (int halving = 0; halving < kMostHalvings; ++halving) {
    const float middle = std::midpoint(enough, too_high);
    if (middle == enough || middle == too_high) break;
    (weight_from(middle) >= wanted ? enough : too_high) = middle;
  }
  return enough;
}

// The largest logit / temperature - log(-log(u)) is also the largest weight / -log(u). As -log(u) is at
// least 1 - u, nearly every token is ruled out without a logarithm.
Token Sampler::draw(float best, float temperature, uint64_t draw_key) {
  std::vector<float>& uniforms = scratch_;
  kernels_.softmax_weights(logits_.data(), count_, best, temperature, weights_.data());
  kernels_.draw_uniforms(draw_key, tokens_.data(), count_, uniforms.data());
  int winner = 0;
  float winning_score = 0;
  for (int i = 0; i < count_; ++i) {
    if (weights_[i] <= winning_score * (1 - uniforms[i])) continue;
    const float score = weights_[i] / -std::log(uniforms[i]);
    if (score > winning_score) {
      winner = i;
      winning_score = score;
    }
  }
  return tokens_[winner];
}

}  // namespace ruddle::cpu
