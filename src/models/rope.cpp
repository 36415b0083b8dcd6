#include "models/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace ruddle {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

double plain_frequency(const RopeSettings& settings, int pair) {
  return std::pow(settings.base, -2.0 * pair / settings.channels);
}

// 0 for a pair that keeps its frequency, 1 for one that is slowed by the whole factor.
double slowed_share(const RopeSettings& settings, int pair) {
  if (!settings.yarn) return 1;
  const auto pair_that_turns = [&](double times) {
    return settings.channels * std::log(settings.yarn->original_context / (times * kTurn)) /
           (2 * std::log(settings.base));
  };
  double first = std::max(pair_that_turns(settings.yarn->beta_fast), 0.0);
  double last = std::min(pair_that_turns(settings.yarn->beta_slow), settings.channels - 1.0);
  if (settings.yarn->truncate) {
    first = std::floor(first);
    last = std::ceil(last);
  }
  if (first == last) last += 0.001;
  return std::clamp((pair - first) / (last - first), 0.0, 1.0);
}

}  // namespace

std::vector<float> rope_frequencies(const RopeSettings& settings, std::span<const float> divisors) {
  std::vector<float> frequencies;
  for (int pair = 0; pair < settings.channels / 2; ++pair) {
    const double plain = plain_frequency(settings, pair) / (divisors.empty() ? 1 : divisors[pair]);
    frequencies.push_back(
        static_cast<float>(std::lerp(plain, plain / settings.factor, slowed_share(settings, pair))));
  }
  return frequencies;
}

std::vector<float> llama3_divisors(const RopeSettings& settings, const Llama3Scaling& scaling) {
  std::vector<float> divisors;
  for (int pair = 0; pair < settings.channels / 2; ++pair) {
    const double turns = scaling.original_context * plain_frequency(settings, pair) / kTurn;
    double kept_share = turns < scaling.low_frequency_factor ? 0 : 1;
    if (turns >= scaling.low_frequency_factor && turns < scaling.high_frequency_factor) {
      kept_share = (turns - scaling.low_frequency_factor) /
                   (scaling.high_frequency_factor - scaling.low_frequency_factor);
    }
    divisors.push_back(static_cast<float>(1 / std::lerp(1 / scaling.factor, 1.0, kept_share)));
  }
  return divisors;
}

double yarn_magnitude(double factor, double strength) {
  return factor <= 1 ? 1 : 1 + 0.1 * strength * std::log(factor);
}

}  // namespace ruddle
