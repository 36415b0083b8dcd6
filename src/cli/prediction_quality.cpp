#include "cli/prediction_quality.h"

#include <fmt/core.h>

#include <algorithm>

namespace ruddle::cli {
namespace {

// The reference file clips its log probabilities, so llama-perplexity leaves out those below this.
constexpr float kLeastCountedLogProbability = -16;

Token best_token(std::span<const float> values) {
  return static_cast<Token>(std::ranges::max_element(values) - values.begin());
}

double percentile(const std::vector<double>& sorted, double share) {
  const double place = share * static_cast<double>(sorted.size() - 1);
  const auto below = static_cast<size_t>(place);
  return std::lerp(sorted[below], sorted[std::min(below + 1, sorted.size() - 1)], place - std::floor(place));
}

}  // namespace

std::vector<float> log_softmax(std::span<const float> logits) {
  const float best = std::ranges::max(logits);
  double sum = 0;
  for (const float logit : logits) sum += std::exp(logit - best);
  const auto log_sum = static_cast<float>(std::log(sum));
  std::vector<float> result(logits.size());
  std::ranges::transform(logits, result.begin(), [&](float logit) { return logit - best - log_sum; });
  return result;
}

Prediction::Prediction(std::span<const float> log_probabilities, Token next)
    : best(best_token(log_probabilities)), of_next(log_probabilities[next]) {
  for (Token token = 0; token < std::ssize(log_probabilities); ++token) {
    if (log_probabilities[token] > kLeastCountedLogProbability)
      likely.emplace_back(token, log_probabilities[token]);
  }
  likely.shrink_to_fit();
}

void Divergence::add(const Prediction& base, std::span<const float> tested, Token next) {
  double sum = 0;
  for (const auto& [token, log_probability] : base.likely)
    sum += std::exp(log_probability) * (log_probability - tested[token]);
  divergences_.push_back(sum);
  divergence_.add(sum);
  base_.add(base.of_next);
  log_ratio_.add(base.of_next - tested[next]);
  probability_change_.add(std::exp(tested[next]) - std::exp(base.of_next));
  same_best_.add(base.best == best_token(tested) ? 1 : 0);
}

void Divergence::print(const Perplexity& tested) const {
  const auto print_estimate = [](std::string_view label, const auto& estimate) {
    fmt::print("{}: {:10.6f} ± {:.6f}\n", label, estimate.value(), estimate.standard_error());
  };
  const auto print_share = [](std::string_view label, const Mean& mean) {
    fmt::print("{}: {:7.3f} ± {:.3f} %\n", label, 100 * mean.value(), 100 * mean.standard_error());
  };
  print_estimate("Mean PPL(Q)              ", tested);
  print_estimate("Mean PPL(base)           ", base_);
  print_estimate("Mean ln(PPL(Q)/PPL(base))", log_ratio_);
  print_estimate("Mean    KLD", divergence_);

  std::vector<double> sorted = divergences_;
  std::ranges::sort(sorted);
  fmt::print("Maximum KLD: {:10.6f}\n", sorted.back());
  fmt::print("99.0%   KLD: {:10.6f}\n", percentile(sorted, 0.99));
  fmt::print("Median  KLD: {:10.6f}\n", percentile(sorted, 0.5));
  print_share("Mean    Δp", probability_change_);
  print_share("Same top p", same_best_);
}

}  // namespace ruddle::cli
