#include "backends/host/token_scores.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <limits>

namespace ruddle {
namespace {

constexpr float kImpossible = -std::numeric_limits<float>::infinity();

}  // namespace

void apply_token_mask(std::span<const uint32_t> mask, std::span<float> logits) {
  for (size_t first = 0; first < logits.size(); first += 32) {
    const std::span group = logits.subspan(first, std::min<size_t>(32, logits.size() - first));
    const uint32_t allowed = first / 32 < mask.size() ? mask[first / 32] : 0;
    if (allowed == 0) {
      std::ranges::fill(group, kImpossible);
      continue;
    }
    for (uint32_t banned = ~allowed; banned != 0; banned &= banned - 1) {
      if (const size_t bit = std::countr_zero(banned); bit < group.size()) group[bit] = kImpossible;
    }
  }
}

void score_tokens(std::span<const float> raw_logits, int alternatives, StepResult::Output& output) {
  const float peak = std::ranges::max(raw_logits);
  const size_t count = std::clamp(alternatives, 0, kMostAlternatives);
  std::vector<TokenLogProbability>& best = output.alternatives;  // Holds logits until the end.
  float to_beat = count > 0 ? kImpossible : peak;
  double total = 0;
  for (Token token = 0; token < std::ssize(raw_logits); ++token) {
    const float logit = raw_logits[token];
    total += std::exp(logit - peak);
    if (!(logit > to_beat)) continue;
    best.insert(std::ranges::upper_bound(best, logit, std::greater(), &TokenLogProbability::log_probability),
                {token, logit});
    if (best.size() > count) best.pop_back();
    if (best.size() == count) to_beat = best.back().log_probability;
  }
  const auto log_total = static_cast<float>(peak + std::log(total));
  output.log_probability = raw_logits[output.token] - log_total;
  for (TokenLogProbability& entry : best) entry.log_probability -= log_total;
}

}  // namespace ruddle
