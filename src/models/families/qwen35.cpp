// Qwen3.5 and later, dense or with experts: gated delta nets, and gated attention in every fourth layer.
#include "models/config_translator.h"
#include "models/decoder.h"
#include "models/delta_net.h"
#include "models/experts.h"
#include "models/prediction_head.h"

namespace ruddle {
namespace {

constexpr std::string_view kDefaults = R"({"head_dim": 256, "max_position_embeddings": 32768,
    "num_key_value_heads": 4, "partial_rotary_factor": 0.25, "linear_conv_kernel_dim": 4,
    "linear_key_head_dim": 128, "linear_value_head_dim": 128, "linear_num_key_heads": 16,
    "linear_num_value_heads": 32, "num_nextn_predict_layers": 1})";
constexpr std::string_view kMixtureDefaults = R"({"head_dim": 256, "max_position_embeddings": 32768,
    "num_key_value_heads": 2, "partial_rotary_factor": 0.25, "linear_conv_kernel_dim": 4,
    "linear_key_head_dim": 128, "linear_value_head_dim": 128, "linear_num_key_heads": 16,
    "linear_num_value_heads": 32, "num_nextn_predict_layers": 1, "num_experts": 256, "num_experts_per_tok": 8,
    "moe_intermediate_size": 512, "shared_expert_intermediate_size": 512, "norm_topk_prob": true})";

TensorSpecs tensors(const Hyperparameters& sizes) {
  const std::vector<int> recurrent = recurrent_layers(sizes);
  const TensorSpecs delta_net = delta_net_tensors(sizes);
  const TensorSpecs attention =
      joined(joined(attention_tensors(sizes, /*gated=*/true), head_norm_tensors(sizes)),
             attention_biases(sizes, TensorSpec::kOptional, /*gated=*/true));
  return model_tensors(sizes, [&](int layer) {
    return joined(joined(pre_norm_tensors(sizes, "post_attention_norm"),
                         layer < sizes.layers && recurrent[layer] != 0 ? delta_net : attention),
                  sizes.has_experts(layer) ? gated_mixture_tensors(sizes) : feed_forward_tensors(sizes));
  });
}

Program record(const Family& family, const Hyperparameters& sizes, Weights& weights) {
  Recorder recorder{family, sizes, weights};
  // For text, all sections of the multimodal rope have the same position, which makes it a plain one.
  recorder.program.ropes.push_back(make_rope(recorder, sizes.rope));
  record_embedding(recorder);
  return record_layers(recorder, [&] {
    if (recorder.find("ssm_a")) {
      recorder.add_to_residual(record_delta_net(recorder), "ssm_out");
    } else {
      recorder.add_to_residual(record_attention(recorder, {.gated = true}), "attn_output");
    }
    record_feed_forward(recorder);
  });
}

void translate(ConfigTranslator& config) {
  config.add_decoder();
  translate_delta_net(config);
  MetadataValue::Integers sections;
  for (const JsonValue& section : config.rope()["mrope_section"].items())
    sections.push_back(count_of(section));
  if (sections.empty()) sections = {11, 11, 10};
  sections.resize(4);
  config.set("rope.dimension_sections", MetadataValue::integers(std::move(sections)));
}

// A mixture has no dense feed-forward, so writers leave its width out or make it 0.
void complete_mixture_keys(Keys& keys) {
  if (keys.integer("feed_forward_length", 0, kMaxWidth, 0) == 0) {
    keys.set("feed_forward_length",
             MetadataValue::integer(keys.integer("expert_shared_feed_forward_length", 1, kMaxWidth)));
  }
}

void mend_tensors(FileTensors& tensors, const Hyperparameters& sizes) {
  tensors.rename_in_layers(sizes.layers, "ssm_dt", "ssm_dt.bias");
  mend_bundled_head(tensors, sizes);
}

}  // namespace

Family qwen35_family() {
  return {.architecture = "qwen35",
          .model_types = {{.name = "qwen3_5_text", .config_defaults = kDefaults, .wrapper = "qwen3_5"}},
          .pairing = Rope::Pairing::kHalves,
          .traits =
              Family::kPredictionHead | Family::kListedSizes | Family::kPartialRope | Family::kNormsFromZero,
          .tensors = tensors,
          .record = record,
          .translate = translate,
          .mend_tensors = mend_tensors};
}

Family qwen35moe_family() {
  Family family = qwen35_family();
  family.architecture = "qwen35moe";
  family.model_types = {
      {.name = "qwen3_5_moe_text", .config_defaults = kMixtureDefaults, .wrapper = "qwen3_5_moe"}};
  family.traits |= Family::kExperts | Family::kNormalizedChoices | Family::kSharedExpert;
  family.complete_keys = complete_mixture_keys;
  return family;
}

}  // namespace ruddle
