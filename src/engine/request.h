// What callers ask of an Engine, and what they get back.
#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ops/sampling.h"

namespace ruddle {

class Grammar;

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

// Counts the model's thinking, and may end it. The markers are looked for in the reply's text, so those that
// are control tokens must be among the request's shown_tokens. Only thinking that begins the reply counts.
struct ReasoningBudget {
  int max_tokens = kUnlimited;        // After the opening. If that was in the prompt, there is at least one.
  std::string opening;                // "<think>", or empty if the prompt has opened the thinking already.
  std::string closing;                // "</think>"
  std::vector<Token> closing_tokens;  // Follow the last token that is allowed, as if they had been sampled.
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

  std::vector<Token> shown_tokens;  // Control tokens whose spelling stays in the text.
  // If set, each token's event has logprobs, with so many alternatives.
  std::optional<int> top_logprobs;
  std::shared_ptr<const Grammar> grammar;  // If set, the whole reply follows it, thinking included.
  std::vector<Token> grammar_prefix;       // The end of the prompt, if the grammar covers that too.
  ReasoningBudget reasoning;
  bool reuse_prefix = true;  // If false, the whole prompt is computed, and its pages are shared with no one.
  // Rising positions of the prompt at which a later one may part from it, such as the ends of messages. A
  // model with recurrent or sliding layers can reuse a prefix only where the cache has kept a checkpoint.
  std::vector<int> checkpoints;
  // `scoring` gets final states in place of logits. An embedding model takes these requests, and no others.
  bool embeds = false;
};

struct Outcome {
  enum class Reason { kStop, kLength, kCancelled };

  Reason reason = Reason::kStop;
  int prompt_tokens = 0;
  int cached_tokens = 0;          // Of the prompt's, those that didn't have to be computed.
  int generated_tokens = 0;       // An end token counts.
  int reasoning_tokens = 0;       // Of those, the thinking with its markers; see ReasoningBudget.
  int drafted_tokens = 0;         // Guesses that were verified,
  int accepted_tokens = 0;        // and those of them that were right.
  double prompt_seconds = 0;      // Up to the first token.
  double generation_seconds = 0;  // From the first token to the last.
  // With kStop, one of these says why.
  std::optional<Token> end_token;
  std::optional<std::string> stop_string;
};

struct Event {
  struct Alternative {
    Token token = 0;
    float logprob = 0;
  };
  // Natural logarithms. A token that a ReasoningBudget forced has 0, and itself as the only alternative.
  struct Logprobs {
    float logprob = 0;
    std::vector<Alternative> top;  // The likeliest first.
  };

  std::optional<Token> token;
  std::string text;  // Valid UTF-8. It trails the tokens while a character or stop string is open.
  std::optional<Outcome> outcome;    // In the last event only.
  std::optional<Logprobs> logprobs;  // With the token, if the request has top_logprobs.
};

}  // namespace ruddle
