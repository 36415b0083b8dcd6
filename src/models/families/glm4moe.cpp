// GLM-4.5 to 4.7: DeepSeek-V3's experts behind plain attention, whose rope turns half of each head.
#include "models/decoder.h"
#include "models/experts.h"

namespace ruddle {
namespace {

constexpr std::string_view kDefaults = R"({"max_position_embeddings": 131072, "num_key_value_heads": 8,
    "rms_norm_eps": 1e-5, "partial_rotary_factor": 0.5, "num_experts": 128, "num_experts_per_tok": 8,
    "moe_intermediate_size": 1408, "n_shared_experts": 1, "scoring_func": "sigmoid", "topk_method": "noaux_tc",
    "n_group": 1, "topk_group": 1, "norm_topk_prob": true, "first_k_dense_replace": 1,
    "num_nextn_predict_layers": 1})";

TensorSpecs tensors(const Hyperparameters& sizes) {
  const TensorSpecs extras =
      joined(attention_biases(sizes, TensorSpec::kOptional), head_norm_tensors(sizes, TensorSpec::kOptional));
  return decoder_tensors(sizes, extras, biased_mixture_tensors(sizes), "post_attention_norm");
}

void complete_keys(Keys& keys) {
  constexpr int kSigmoid = 2;
  if (keys.integer("expert_gating_func", 0, kSigmoid, 0) == 0)
    keys.set("expert_gating_func", MetadataValue::integer(kSigmoid));
}

}  // namespace

Family glm4moe_family() {
  return {.architecture = "glm4moe",
          .model_types = {{"glm4_moe", kDefaults}},
          .pairing = Rope::Pairing::kHalves,
          .traits = Family::kExperts | Family::kPredictionHead | Family::kPartialRope,
          .tensors = tensors,
          .record = record_decoder,
          .complete_keys = complete_keys};
}

}  // namespace ruddle
