// A feed-forward that is a mixture of experts. Tensor names leave out the layer's prefix.
#pragma once

#include <string>
#include <vector>

#include "models/recorder.h"

namespace ruddle {

// As published checkpoints have them: MODULE.gate.weight, MODULE.experts.N.GATE.weight, and so on.
struct ExpertNames {
  std::string module = "mlp";
  std::string gate = "gate_proj";
  std::string up = "up_proj";
  std::string down = "down_proj";
};

// The router and the routed experts.
std::vector<TensorSpec> routed_expert_tensors(const Hyperparameters& sizes, const ExpertNames& names = {});
// The feed-forward that every token takes besides, if the model has one.
std::vector<TensorSpec> shared_expert_tensors(const Hyperparameters& sizes, const std::string& module);

// Uses the selection bias, the shared expert and its gate that are among the weights.
void record_experts(Recorder& recorder, int layer);

}  // namespace ruddle
