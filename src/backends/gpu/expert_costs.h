// Whether a step's hosted experts are quicker to compute on the CPU, or to send to the card.
#pragma once

#include <optional>

#include "ops/expert_host.h"

namespace ruddle::gpu {

// Seconds for each byte of weights.
struct ExpertCosts {
  double send = 0;
  double read = 0;      // By the CPU, for the first token that chooses the expert.
  double multiply = 0;  // For each further token.

  // Both for each byte of a layer's experts. Sending starts before the routing is known, so it takes them
  // all.
  double on_cpu(int rows, int experts, int used) const;
  // The fewest rows for which sending is quicker, if there are any up to `most_rows`.
  std::optional<int> break_even(int most_rows, int experts, int used) const;
};

// Fills in `read` and `multiply` from a fraction of a second's work on these layers.
ExpertCosts measure_cpu_costs(ExpertHost& host, std::span<const Experts* const> layers, int most_rows);

}  // namespace ruddle::gpu
