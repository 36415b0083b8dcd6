// A tiny model with every kind of layer: a delta net, sliding attention, a layer that borrows that one's
// keys, gated attention over all positions, and a prediction head.
#pragma once

#include "backends/harness/random_data.h"

namespace ruddle::harness {

inline constexpr int kHybridVocabulary = 67;

Program random_hybrid_model(WeightType type, RandomData& random);

}  // namespace ruddle::harness
