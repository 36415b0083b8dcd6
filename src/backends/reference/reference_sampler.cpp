#include "backends/reference/reference_sampler.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <vector>

namespace ruddle {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// The lowest logit that passes every filter.
double filter_threshold(std::span<const float> logits, const SamplingSettings& settings) {
  std::vector<float> sorted(logits.begin(), logits.end());
  std::ranges::sort(sorted, std::greater());
  const double best = sorted.front();
  double threshold = -kInfinity;
  if (settings.top_k > 0 && settings.top_k < std::ssize(sorted)) threshold = sorted[settings.top_k - 1];

  if (settings.top_p < 1) {
    double total = 0;
    for (const float logit : sorted) total += logit >= threshold ? std::exp(logit - best) : 0;
    double kept = 0;
    for (const float logit : sorted) {
      kept += std::exp(logit - best);
      if (kept >= settings.top_p * total) {
        threshold = std::max<double>(threshold, logit);
        break;
      }
    }
  }
  if (settings.min_p > 0) threshold = std::max(threshold, best + std::log(double{settings.min_p}));
  return std::min(threshold, best);
}

}  // namespace

Token reference_sample(std::span<const float> logits, const SamplingSettings& settings, uint64_t draw_key) {
  if (std::ranges::any_of(logits, [](float logit) { return std::isnan(logit); })) return kBrokenLogits;
  const auto best = std::ranges::max_element(logits);
  if (std::isinf(*best)) return kBrokenLogits;
  if (settings.temperature <= 0) return static_cast<Token>(best - logits.begin());

  const double threshold = filter_threshold(logits, settings);
  Token winner = 0;
  double winning_score = -kInfinity;
  for (Token token = 0; token < std::ssize(logits); ++token) {
    if (logits[token] < threshold) continue;
    const double noise = -std::log(-std::log(double{draw_uniform(draw_key, token)}));
    const double score = (double{logits[token]} - *best) / settings.temperature + noise;
    if (score > winning_score) {
      winner = token;
      winning_score = score;
    }
  }
  return winner;
}

}  // namespace ruddle
