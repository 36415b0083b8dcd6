// DeepSeek-V2, V2-Lite, V3 and R1: latent attention, a few dense layers, then routed and shared experts.
#include "models/decoder.h"
#include "models/experts.h"

namespace ruddle {
namespace {

constexpr std::string_view kV2Defaults = R"({"max_position_embeddings": 2048, "q_lora_rank": 1536,
    "kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128, "num_experts": 64,
    "n_shared_experts": 2, "moe_intermediate_size": 1407, "scoring_func": "softmax", "topk_method": "greedy"})";
constexpr std::string_view kV3Defaults = R"({"max_position_embeddings": 4096, "q_lora_rank": 1536,
    "kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128, "num_experts": 256,
    "n_shared_experts": 1, "moe_intermediate_size": 2048, "scoring_func": "sigmoid", "topk_method": "noaux_tc",
    "num_experts_per_tok": 8, "n_group": 8, "topk_group": 4, "norm_topk_prob": true,
    "routed_scaling_factor": 2.5, "first_k_dense_replace": 3, "num_nextn_predict_layers": 1})";

TensorSpecs tensors(const Hyperparameters& sizes) {
  return decoder_tensors(sizes, {}, biased_mixture_tensors(sizes));
}

}  // namespace

Family deepseek2_family() {
  return {.architecture = "deepseek2",
          .model_types = {{"deepseek_v2", kV2Defaults}, {"deepseek_v3", kV3Defaults}},
          .pairing = Rope::Pairing::kAdjacent,
          .traits = Family::kExperts | Family::kLatentAttention | Family::kPredictionHead,
          .tensors = tensors,
          .record = record_decoder};
}

}  // namespace ruddle
