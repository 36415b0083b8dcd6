// A text cut into chunks, and a model's predictions for them.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "engine/engine.h"

namespace ruddle::cli {

struct ChunkedText {
  // The log probabilities at a position, and the token that really came next.
  using OnPrediction = std::function<void(const std::vector<float>&, Token next)>;

  std::vector<Token> tokens;
  std::optional<Token> bos;  // If set, it replaces the first token of each chunk.
  int context = 0;           // Tokens in a chunk.
  int one_by_one_from = kUnlimited;

  int chunks() const { return static_cast<int>(tokens.size() / context); }
  // Calls on_prediction for each scored position of the chunk.
  void score(Engine& engine, int chunk, const OnPrediction& on_prediction) const;
};

}  // namespace ruddle::cli
