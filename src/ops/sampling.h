// What the Sample op computes, identically on every backend. Freestanding: GPU kernels include this too.
//
// In llama.cpp's order: bias and penalties, the token mask, top-k, top-p, min-p, then a draw at the
// temperature. Each filter is a threshold on the logit, so tokens tied at the edge all stay. The draw takes
// the largest logit / temperature + Gumbel noise, which needs no sort and gives one token for one seed
// everywhere.
#pragma once

#include <stdint.h>

#include "base/arithmetic.h"

namespace ruddle {

using Token = int32_t;

// Sampled in place of a token when a logit is NaN or +infinity, or every logit is -infinity.
inline constexpr Token kBrokenLogits = -1;

struct SamplingSettings {
  float temperature = 0;  // 0 takes the largest logit, and the lowest id among equals.
  int32_t top_k = 0;      // 0 keeps all.
  float top_p = 1;        // Keeps the fewest best tokens with this share of the probability left by top-k.
  float min_p = 0;        // Keeps tokens at least this likely, relative to the best.
  float repeat_penalty = 1;
  float frequency_penalty = 0;
  float presence_penalty = 0;
};

// A token whose logit changes before the filters. An output lists each token at most once.
struct LogitAdjustment {
  Token token;
  int32_t count;  // Its occurrences in the penalty window.
  float bias;     // -infinity bans it.
};

inline constexpr int kMostAlternatives = 20;

// Under the model's own distribution: before bias, penalties, mask, filters and temperature.
struct TokenLogProbability {
  Token token;
  float log_probability;
};

RUDDLE_INLINE float adjust_logit(float logit, int32_t count, float bias, const SamplingSettings& settings) {
  logit += bias;
  if (count == 0) return logit;
  logit = logit > 0 ? logit / settings.repeat_penalty : logit * settings.repeat_penalty;
  return logit - static_cast<float>(count) * settings.frequency_penalty - settings.presence_penalty;
}

// A uniform value in (0, 1) for one token of one draw. Its Gumbel noise is -log(-log(value)).
RUDDLE_INLINE float draw_uniform(uint64_t draw_key, Token token) {
  const auto mix = [](uint32_t x) {
    x = (x ^ (x >> 16)) * 0x85EBCA6BU;
    x = (x ^ (x >> 13)) * 0xC2B2AE35U;
    return x ^ (x >> 16);
  };
  const uint32_t first = mix(static_cast<uint32_t>(token) * 0x9E3779B9U + static_cast<uint32_t>(draw_key));
  const uint32_t bits = mix(first ^ static_cast<uint32_t>(draw_key >> 32));
  return (static_cast<float>(bits >> 9) + 0.5F) * 0x1p-23F;
}

}  // namespace ruddle
