// Rotary frequencies, with the scalings that stretch a context. transformers is the specification.
#pragma once

#include <optional>
#include <span>
#include <vector>

namespace ruddle {

struct RopeSettings {
  // Pairs that turn more than beta_fast times in the original context keep their frequency, those that turn
  // less than beta_slow times are slowed by the whole factor, and those between are blended.
  struct Yarn {
    int original_context = 0;
    double beta_fast = 32;
    double beta_slow = 1;
    bool truncate = true;  // Widens the blended range to whole pairs.
  };

  int channels = 0;  // Of each head, that turn.
  double base = 10000;
  double factor = 1;  // Without YaRN, every pair is slowed by it.
  double magnitude = 1;
  std::optional<Yarn> yarn;
};

// Llama 3's scaling. GGUF stores its result, one divisor for each pair, as rope_freqs.weight.
struct Llama3Scaling {
  double factor = 1;
  double low_frequency_factor = 1;
  double high_frequency_factor = 4;
  double original_context = 0;
};

// Radians for each position, for each pair. `divisors` is empty, or has one for each pair.
std::vector<float> rope_frequencies(const RopeSettings& settings, std::span<const float> divisors);
std::vector<float> llama3_divisors(const RopeSettings& settings, const Llama3Scaling& scaling);
double yarn_magnitude(double factor, double strength = 1);

}  // namespace ruddle
