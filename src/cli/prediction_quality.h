// How well a model predicts a text, alone and beside another model.
#pragma once

#include <span>
#include <utility>
#include <vector>

#include "cli/statistics.h"
#include "ops/sampling.h"

namespace ruddle::cli {

std::vector<float> log_softmax(std::span<const float> logits);

class Perplexity {
 public:
  void add(std::span<const float> log_probabilities, Token next) { add(log_probabilities[next]); }
  void add(float log_probability) { surprise_.add(-log_probability); }

  double value() const { return std::exp(surprise_.value()); }
  double standard_error() const { return value() * surprise_.standard_error(); }

 private:
  Mean surprise_;
};

// As much of one position's log probabilities as a Divergence needs of its base.
struct Prediction {
  Prediction(std::span<const float> log_probabilities, Token next);

  std::vector<std::pair<Token, float>> likely;
  Token best;
  float of_next;

  size_t bytes() const { return sizeof(*this) + likely.size() * sizeof(likely.front()); }
};

class Divergence {
 public:
  // `tested` has the log probabilities at the same position.
  void add(const Prediction& base, std::span<const float> tested, Token next);
  // With llama-perplexity's labels, so that one script reads both.
  void print(const Perplexity& tested) const;

  const Mean& mean() const { return divergence_; }
  const Mean& log_ratio() const { return log_ratio_; }  // Of the perplexities.
  const Mean& same_best() const { return same_best_; }

 private:
  Perplexity base_;
  Mean log_ratio_;
  Mean divergence_;
  Mean probability_change_;
  Mean same_best_;
  std::vector<double> divergences_;
};

}  // namespace ruddle::cli
