#pragma once

#include <span>

#include "ops/program.h"

namespace ruddle {

// Fills one row of a Route's choices. `bias` has a value for each expert.
void reference_route(std::span<const double> logits, std::span<const float> bias, const Routing& routing,
                     float* choices);

}  // namespace ruddle
