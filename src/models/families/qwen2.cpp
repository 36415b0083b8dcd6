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

TensorSpecs tensors(const Hyperparameters& sizes) {
  return decoder_tensors(sizes, attention_biases(sizes, /*flags=*/0));
}

TensorSpecs mixture_tensors(const Hyperparameters& sizes) {
  return decoder_tensors(sizes, attention_biases(sizes, TensorSpec::kOptional), gated_mixture_tensors(sizes));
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
