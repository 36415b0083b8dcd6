// Llama 2 and 3, and the models that share their layout: Mistral, Mixtral, TinyLlama, SmolLM2.
#include "models/decoder.h"
#include "models/experts.h"

namespace ruddle {
namespace {

constexpr std::string_view kLlamaDefaults = R"({"max_position_embeddings": 2048})";
constexpr std::string_view kMistralDefaults = R"({"max_position_embeddings": 131072, "num_key_value_heads": 8,
    "use_sliding_window": true, "sliding_window": 4096})";
constexpr std::string_view kMixtralDefaults = R"({"max_position_embeddings": 131072, "num_key_value_heads": 8,
    "use_sliding_window": true, "rms_norm_eps": 1e-5, "rope_theta": 1e6, "num_experts": 8,
    "num_experts_per_tok": 2, "norm_topk_prob": true})";

TensorSpecs tensors(const Hyperparameters& sizes) {
  return decoder_tensors(
      sizes, attention_biases(sizes, TensorSpec::kOptional),
      routed_expert_tensors(sizes, {.module = "block_sparse_moe", .gate = "w1", .up = "w3", .down = "w2"}));
}

}  // namespace

Family llama_family() {
  return {.architecture = "llama",
          .model_types = {{"llama", kLlamaDefaults},
                          {"mistral", kMistralDefaults},
                          {"mixtral", kMixtralDefaults}},
          .pairing = Rope::Pairing::kAdjacent,
          .traits = Family::kExperts | Family::kNormalizedChoices,
          .tensors = tensors,
          .record = record_decoder};
}

}  // namespace ruddle
