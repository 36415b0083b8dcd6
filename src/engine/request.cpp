#include "engine/request.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace ruddle {
namespace {

void require(bool valid, std::string_view name, float value, std::string_view expected) {
  if (!valid || !std::isfinite(value)) fail("{} is {}; use {}", name, value, expected);
}

}  // namespace

void Sampler::check() const {
  require(settings.temperature >= 0, "the temperature", settings.temperature, "0 or more");
  require(settings.top_p >= 0 && settings.top_p <= 1, "top-p", settings.top_p, "0 to 1");
  require(settings.min_p >= 0 && settings.min_p <= 1, "min-p", settings.min_p, "0 to 1");
  require(settings.repeat_penalty >= 0.001F, "the repeat penalty", settings.repeat_penalty,
          "0.001 or more; 1 is none");
  require(true, "the frequency penalty", settings.frequency_penalty, "a finite number");
  require(true, "the presence penalty", settings.presence_penalty, "a finite number");
  if (settings.top_k < 0) fail("top-k is {}; use a count, or 0 to keep every token", settings.top_k);
  if (penalty_window < 0) fail("the penalty window is {}; use 0 or more", penalty_window);
  for (const auto& [token, bias] : logit_bias) {
    if (!(bias < std::numeric_limits<float>::infinity())) {
      fail("the bias of token {} is {}; use a finite number, or -inf to ban it", token, bias);
    }
  }
}

bool Sampler::has_penalties() const {
  return penalty_window > 0 &&
         (settings.repeat_penalty != 1 || settings.frequency_penalty != 0 || settings.presence_penalty != 0);
}

int Sampler::most_adjustments(int context, int vocabulary_size) const {
  const int penalized = has_penalties() ? std::min(penalty_window, context) : 0;
  return std::min(penalized + static_cast<int>(logit_bias.size()), vocabulary_size);
}

}  // namespace ruddle
