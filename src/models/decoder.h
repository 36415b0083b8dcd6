// The Llama-style decoder that families build on: pre-norm layers of attention and a gated feed-forward.
#pragma once

#include <vector>

#include "models/family.h"

namespace ruddle {

// The tensors that every such decoder has, and `layer_extras` for each layer. Their names leave out
// "blk.N." and "model.layers.N.".
std::vector<TensorSpec> decoder_tensors(const Hyperparameters& sizes,
                                        const std::vector<TensorSpec>& layer_extras);

// The attention projections' biases, as extras.
std::vector<TensorSpec> attention_biases(const Hyperparameters& sizes, int flags);

// Uses the attention biases and head norms that are among the weights.
Program record_decoder(const Family& family, const Hyperparameters& sizes, const Weights& weights);

}  // namespace ruddle
