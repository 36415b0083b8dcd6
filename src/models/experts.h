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
TensorSpecs routed_expert_tensors(const Hyperparameters& sizes, const ExpertNames& names = {});
// Qwen's: those, and a shared expert behind a gate.
TensorSpecs gated_mixture_tensors(const Hyperparameters& sizes);
// DeepSeek's: those, a shared expert, and a bias for the choice.
TensorSpecs biased_mixture_tensors(const Hyperparameters& sizes);

// residual += the mixture of norm(residual). Uses the biases, the shared expert and its gate that are among
// the weights.
void record_experts(Recorder& recorder, std::optional<RmsNorm> norm);

// Its two halves. The first only returns its op, and the second takes tensors such as ffn_gateSUFFIX.
Route route_of(Recorder& recorder, std::optional<RmsNorm> norm);
void record_chosen_experts(Recorder& recorder, const Route& route, const std::string& suffix, BufferId in,
                           BufferId out);

}  // namespace ruddle
