// One pass through a Program: a ragged batch of tokens from any number of sequences.
#pragma once

#include <cstdint>
#include <vector>

#include "ops/sampling.h"

namespace ruddle {

// The cache is a pool of pages. A page holds this many positions of one sequence, for every layer.
inline constexpr int kPageTokens = 32;
using PageId = int32_t;

// Stands for the token that output `index` of the previous step sampled, which the host may not have
// read yet. If that was kBrokenLogits, token 0 is used.
constexpr Token sampled_by_previous_step(int index) { return -1 - index; }

struct Step {
  struct Sequence {
    int rows = 0;            // Its rows follow those of the sequence before it.
    int first_position = 0;  // Earlier positions are in the cache already.
    // Position p is in pages[p / kPageTokens]. Slots past the last position may hold anything, NaN too.
    std::vector<PageId> pages;
  };

  // A row whose logits are computed.
  struct Output {
    int row = 0;
    bool wants_logits = false;
    bool wants_token = true;
    SamplingSettings sampling;
    uint64_t draw_key = 0;  // Well mixed, and different for each draw.
    std::vector<LogitAdjustment> adjustments;
    // Counts the row's own token once more than `adjustments` does; see sampled_by_previous_step.
    bool penalize_row_token = false;
  };

  std::vector<Token> tokens;  // One for each row.
  std::vector<Sequence> sequences;
  std::vector<Output> outputs;  // In rising order of row. May be empty.
};

struct StepResult {
  struct Output {
    Token token = 0;            // Where wanted.
    std::vector<float> logits;  // Where wanted: the whole row, before any adjustment.
  };
  std::vector<Output> outputs;
};

}  // namespace ruddle
