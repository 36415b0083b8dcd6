// How well a model predicts a text, alone and beside another model.
#pragma once

#include <span>
#include <vector>

#include "cli/statistics.h"
#include "ops/sampling.h"

namespace ruddle::cli {

std::vector<float> log_softmax(std::span<const float> logits);

class Perplexity {
 public:
  void add(std::span<const float> log_probabilities, Token next) { surprise_.add(-log_probabilities[next]); }

  double value() const { return std::exp(surprise_.value()); }
  double standard_error() const { return value() * surprise_.standard_error(); }

 private:
  Mean surprise_;
};

class Divergence {
 public:
  // Both are log probabilities at one position.
  void add(std::span<const float> base, std::span<const float> tested, Token next);
  // With llama-perplexity's labels, so that one script reads both.
  void print(const Perplexity& tested) const;

 private:
  Perplexity base_;
  Mean log_ratio_;
  Mean divergence_;
  Mean probability_change_;
  Mean same_best_;
  std::vector<double> divergences_;
};

}  // namespace ruddle::cli
