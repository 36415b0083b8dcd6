// Qwen3, dense or with experts: each head of Q and K is normed before it turns.
#include "models/decoder.h"
#include "models/experts.h"

namespace ruddle {
namespace {

constexpr std::string_view kDefaults =
    R"({"head_dim": 128, "max_position_embeddings": 32768, "sliding_window": 4096, "max_window_layers": 28})";
constexpr std::string_view kMixtureDefaults = R"({"max_position_embeddings": 32768, "num_key_value_heads": 4,
    "sliding_window": 4096, "num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768})";

TensorSpecs tensors(const Hyperparameters& sizes) {
  const TensorSpecs extras = joined(attention_biases(sizes, TensorSpec::kOptional), head_norm_tensors(sizes));
  return decoder_tensors(sizes, extras, routed_expert_tensors(sizes));
}

}  // namespace

Family qwen3_family() {
  return {.architecture = "qwen3",
          .model_types = {{"qwen3", kDefaults}},
          .pairing = Rope::Pairing::kHalves,
          .tensors = tensors,
          .record = record_decoder};
}

Family qwen3moe_family() {
  return {.architecture = "qwen3moe",
          .model_types = {{"qwen3_moe", kMixtureDefaults, ModelType::Sliding::kAll}},
          .pairing = Rope::Pairing::kHalves,
          .traits = Family::kExperts | Family::kNormalizedChoices,
          .tensors = tensors,
          .record = record_decoder};
}

}  // namespace ruddle
