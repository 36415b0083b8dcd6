// The Llama-style decoder that families build on: pre-norm layers of attention, plain or latent, and a gated
// feed-forward or a mixture of experts.
#pragma once

#include <vector>

#include "models/family.h"

namespace ruddle {

// The tensors that every such decoder has, `layer_extras` for each layer, and `mixture` for each layer with
// experts. Their names leave out "blk.N." and "model.layers.N.".
std::vector<TensorSpec> decoder_tensors(const Hyperparameters& sizes,
                                        const std::vector<TensorSpec>& layer_extras,
                                        const std::vector<TensorSpec>& mixture = {});

// The attention projections' biases, as extras.
std::vector<TensorSpec> attention_biases(const Hyperparameters& sizes, int flags);

std::vector<TensorSpec> joined(std::vector<TensorSpec> first, const std::vector<TensorSpec>& second);

// Uses the attention biases and head norms that are among the weights.
Program record_decoder(const Family& family, const Hyperparameters& sizes, Weights& weights);

}  // namespace ruddle
