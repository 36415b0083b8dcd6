#include "cli/sampling_flags.h"

#include <random>

#include "placement/plan.h"

namespace ruddle::cli {
namespace {

// "15043+1.5" or "15043-inf"
void add_bias(std::string_view text, std::map<Token, float>& biases) {
  const size_t sign = text.find_first_of("+-");
  if (sign == 0 || sign == std::string_view::npos)
    fail("'{}' is not a token id and a bias, such as 15043-1.5", text);
  float bias = 0;
  parse_value(text.substr(sign), bias);
  biases[IntWithin{0}(text.substr(0, sign))] += bias;
}

}  // namespace

void SamplingFlags::add_to(CommandLine& line) {
  line.add("--temp,--temperature", given_.temperature, "0 always takes the likeliest token");
  line.add("--top-k", given_.top_k, "Keep so many of the likeliest tokens; 0 keeps all");
  line.add("--top-p", given_.top_p, "Keep the likeliest tokens up to this total probability");
  line.add("--min-p", given_.min_p, "Keep tokens at least this likely, relative to the best");
  line.add("--repeat-penalty", given_.repeat_penalty, "Divide the logits of recent tokens; 1 for none");
  line.add("--frequency-penalty", frequency_penalty_, "Subtract this for each recent use of a token");
  line.add("--presence-penalty", presence_penalty_, "Subtract this once from each recent token");
  line.add("--repeat-last-n", given_.repeat_last_n, "How many tokens are recent; -1 for all");
  line.add("-s,--seed", seed_, "-1, the default, takes a random one");
  line.add_handler(
      "-l,--logit-bias", [this](std::string_view text) { add_bias(text, logit_bias_); },
      "Change a token's logit, as in 15043+1 or 15043-inf; may be repeated");
}

void SamplingFlags::check() const {
  if (seed_ && *seed_ < -1) fail_usage("the seed is {}; use 0 or more, or -1 for a random one", *seed_);
  try {
    sampler({}).check();
  } catch (const Error& error) {
    throw UsageError(error.what());
  }
}

void SamplingFlags::fill_from(const ModelPresets& presets) {
  const auto fill = [](auto& flag, const auto& preset) {
    if (!flag) flag = preset;
  };
  fill(given_.temperature, presets.sampling.temperature);
  fill(given_.top_k, presets.sampling.top_k);
  fill(given_.top_p, presets.sampling.top_p);
  fill(given_.min_p, presets.sampling.min_p);
  fill(given_.repeat_penalty, presets.sampling.repeat_penalty);
  fill(given_.repeat_last_n, presets.sampling.repeat_last_n);
  fill(frequency_penalty_, presets.frequency_penalty);
  fill(presence_penalty_, presets.presence_penalty);
  fill(seed_, presets.seed);
}

Sampler SamplingFlags::sampler(const SamplingDefaults& model) const {
  const auto pick = [&](auto member, auto fallback) {
    return (given_.*member).value_or((model.*member).value_or(fallback));
  };
  const int window = pick(&SamplingDefaults::repeat_last_n, 64);
  const int top_k = pick(&SamplingDefaults::top_k, 40);
  return {.settings = {.temperature = pick(&SamplingDefaults::temperature, 0.8F),
                       .top_k = top_k == -1 ? 0 : top_k,
                       .top_p = pick(&SamplingDefaults::top_p, 0.95F),
                       .min_p = pick(&SamplingDefaults::min_p, 0.05F),
                       .repeat_penalty = pick(&SamplingDefaults::repeat_penalty, 1.0F),
                       .frequency_penalty = frequency_penalty_.value_or(0),
                       .presence_penalty = presence_penalty_.value_or(0)},
          .seed = has_seed() ? static_cast<uint64_t>(seed_.value_or(0)) : std::random_device()(),
          .penalty_window = window == -1 ? kMaxContext : window,
          .logit_bias = logit_bias_};
}

}  // namespace ruddle::cli
