// Qwen2 and Qwen2.5: Q, K and V have biases. The mixtures have a shared expert behind a gate.
#include "models/decoder.h"
#include "models/experts.h"

namespace ruddle {
namespace {

constexpr std::string_view kDefaults =
    R"({"max_position_embeddings": 32768, "sliding_window": 4096, "max_window_layers": 28})";
constexpr std::string_view kMixtureDefaults = R"({"max_position_embeddings": 32768, "num_key_value_heads": 16,
    "sliding_window": 4096, "max_window_layers": 28, "num_experts": 60, "num_experts_per_tok": 4,
    "moe_intermediate_size": 1408, "shared_expert_intermediate_size": 5632})";

std::vector<TensorSpec> tensors(const Hyperparameters& sizes) {
  return decoder_tensors(sizes, attention_biases(sizes, /*flags=*/0));
}

std::vector<TensorSpec> mixture_tensors(const Hyperparameters& sizes) {
  std::vector<TensorSpec> mixture =
      joined(routed_expert_tensors(sizes), shared_expert_tensors(sizes, "mlp.shared_expert"));
  mixture.push_back(
      {"ffn_gate_inp_shexp.weight", "mlp.shared_expert_gate.weight", {1, sizes.width}, TensorSpec::kExact});
  return decoder_tensors(sizes, attention_biases(sizes, TensorSpec::kOptional), mixture);
}

}  // namespace

Family qwen2_family() {
  return {.architecture = "qwen2",
          .model_types = {{"qwen2", kDefaults}},
          .pairing = Rope::Pairing::kHalves,
          .tensors = tensors,
          .record = record_decoder};
}

Family qwen2moe_family() {
  return {.architecture = "qwen2moe",
          .model_types = {{"qwen2_moe", kMixtureDefaults, ModelType::Sliding::kEvenBelowMaxWindowLayers}},
          .pairing = Rope::Pairing::kHalves,
          .traits = Family::kExperts | Family::kSharedExpert,
          .tensors = mixture_tensors,
          .record = record_decoder};
}

}  // namespace ruddle
