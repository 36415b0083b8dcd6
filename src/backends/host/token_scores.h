// The parts of the Sample op around the draw: the token mask and the log-probabilities.
#pragma once

#include <cstdint>
#include <span>

#include "ops/step.h"

namespace ruddle {

void apply_token_mask(std::span<const uint32_t> mask, std::span<float> logits);

// Fills in the log-probability of `output.token`, and the alternatives.
void score_tokens(std::span<const float> raw_logits, int alternatives, StepResult::Output& output);

}  // namespace ruddle
