// What callers ask of an Engine, and what they get back.
#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ops/sampling.h"

namespace ruddle {

inline constexpr int kUnlimited = std::numeric_limits<int>::max();

struct Sampler {
  SamplingSettings settings;
  // With the same prompt and settings it gives the same draws, whatever else is running.
  uint64_t seed = 0;
  int penalty_window = 64;  // The penalties count so many of the last tokens, the prompt's included.
  std::map<Token, float> logit_bias;

  // Fails, naming the value and its range, if one is invalid.
  void check() const;
  bool has_penalties() const;
  // The most tokens whose logits one draw changes.
  int most_adjustments(int context, int vocabulary_size) const;
};

// Hands out the logits that follow positions of the prompt.
struct Scoring {
  int first_position = kUnlimited;
  // Called on the engine's thread, which waits for it, so rows never pile up. If it throws, the request
  // fails.
  std::function<void(int position, std::span<const float> logits)> on_logits;
};

struct Request {
  std::vector<Token> prompt;
  int max_tokens = kUnlimited;  // The context sets a limit too. With 0 the prompt is only evaluated.
  Sampler sampler;
  std::vector<Token> end_tokens;  // Each ends the reply and is not part of its text.
  std::vector<std::string> stop_strings;
  Scoring scoring;
  // From this position on, the prompt is evaluated one token to a step, as generated tokens are.
  int one_by_one_from = kUnlimited;
};

struct Outcome {
  enum class Reason { kStop, kLength, kCancelled };

  Reason reason = Reason::kStop;
  int prompt_tokens = 0;
  int cached_tokens = 0;          // Of the prompt's, those that didn't have to be computed.
  int generated_tokens = 0;       // An end token counts.
  double prompt_seconds = 0;      // Up to the first token.
  double generation_seconds = 0;  // From the first token to the last.
};

struct Event {
  std::optional<Token> token;
  std::string text;  // Valid UTF-8. It trails the tokens while a character or stop string is open.
  std::optional<Outcome> outcome;  // In the last event only.
};

}  // namespace ruddle
