// Gemma 3: norms before and after each part of a layer, and five layers in a window for each that sees all.
#include <cmath>

#include "models/config_translator.h"
#include "models/decoder.h"

namespace ruddle {
namespace {

constexpr std::string_view kDefaults = R"({"hidden_size": 2304, "intermediate_size": 9216,
    "num_hidden_layers": 26, "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256,
    "hidden_activation": "gelu_pytorch_tanh", "max_position_embeddings": 131072, "tie_word_embeddings": true,
    "query_pre_attn_scalar": 256, "use_sliding_window": true, "sliding_window": 4096, "rope_theta": 1e6})";
constexpr double kLocalBase = 10000;

TensorSpecs tensors(const Hyperparameters& sizes) {
  const TensorSpecs attention = joined(joined(attention_tensors(sizes), head_norm_tensors(sizes)),
                                       attention_biases(sizes, TensorSpec::kOptional));
  return model_tensors(sizes, [&](int /*layer*/) {
    return joined(joined(sandwich_norm_tensors(sizes), attention), feed_forward_tensors(sizes));
  });
}

// Other writers leave query_pre_attn_scalar out. It is the head's size in all but the 27B model.
float attention_scale(const Hyperparameters& sizes) {
  constexpr int kLayersOf27B = 62;
  const int scalar = sizes.layers == kLayersOf27B ? sizes.width / sizes.heads : sizes.head_size;
  return static_cast<float>(sizes.keys.real("attention.scale", 1e-6, 1e3, 1 / std::sqrt(scalar)));
}

Program record(const Family& family, const Hyperparameters& sizes, Weights& weights) {
  Recorder recorder{family, sizes, weights, kGeluGating};
  const RopeSettings local{.channels = sizes.rope.channels,
                           .base = sizes.keys.real("rope.freq_base_swa", 1.001, 1e15, kLocalBase)};
  recorder.program.ropes = {make_rope(recorder, sizes.rope), make_rope(recorder, local, "")};
  record_embedding(recorder, std::sqrt(static_cast<float>(sizes.width)));
  const auto record_layer = [&] {
    const BufferId attended = record_attention(
        recorder,
        {.scale = attention_scale(sizes), .rope = sizes.windows[recorder.current_layer] > 0 ? 1 : 0});
    recorder.add_normed_to_residual(recorder.add_branch(attended, "attn_output"), "post_attention_norm");
    const BufferId hidden = recorder.add_gated("", recorder.residual(), recorder.norm("ffn_norm"));
    recorder.add_normed_to_residual(recorder.add_branch(hidden, "ffn_down"), "post_ffw_norm");
  };
  return record_layers(recorder, record_layer,
                       static_cast<float>(sizes.keys.real("final_logit_softcapping", 0, 1e6, 0)));
}

void translate(ConfigTranslator& config) {
  config.add_layers();
  const JsonValue rope = config.rope(), local = rope["sliding_attention"];
  config.add_rope(rope.has("full_attention") ? rope["full_attention"] : rope);
  if (local["rope_type"].string("default") != "default")
    local["rope_type"].reject("; use a model whose sliding layers have a plain rope");
  config.set("rope.freq_base_swa",
             positive_of(local["rope_theta"] ? local["rope_theta"] : config.get("rope_local_base_freq"),
                         kLocalBase));
  config.set("attention.scale", 1 / std::sqrt(positive_of(config.get("query_pre_attn_scalar"))));
  if (const JsonValue cap = config.get("attn_logit_softcapping"))
    cap.reject("; use a model without that cap");
  if (const JsonValue cap = config.get("final_logit_softcapping"))
    config.set("final_logit_softcapping", positive_of(cap));
}

void complete_keys(Keys& keys) {
  // Ollama's first files leave out the scaling that the models with long contexts have.
  constexpr int kLongContext = 131072;
  const bool is_ollamas = !keys.has("attention.layer_norm_rms_epsilon") || keys.has("mm.tokens_per_image") ||
                          keys.has("rope.global.freq_base") || keys.has("rope.local.freq_base");
  if (is_ollamas && !keys.has("rope.scaling.type") &&
      keys.integer("context_length", 1, kMaxTrainedContext) >= kLongContext)
    keys.assume("rope.scaling.factor", MetadataValue::real(8));
  keys.accept_spelling("rope.freq_base", "rope.global.freq_base");
  keys.accept_spelling("rope.freq_base_swa", "rope.local.freq_base");
  keys.accept_spelling("rope.scaling.yarn_beta_fast", "rope.scaling.beta_fast");
  keys.accept_spelling("rope.scaling.yarn_beta_slow", "rope.scaling.beta_slow");
  keys.assume("rope.freq_base", MetadataValue::real(1e6));
  keys.assume("attention.layer_norm_rms_epsilon", MetadataValue::real(1e-6));
}

}  // namespace

Family gemma3_family() {
  return {.architecture = "gemma3",
          .model_types = {{"gemma3_text", kDefaults, ModelType::Sliding::kPeriodic, "gemma3"}},
          .pairing = Rope::Pairing::kHalves,
          .traits = Family::kNormsFromZero | Family::kSpareTokens,
          .window_period = 6,
          .tensors = tensors,
          .record = record,
          .translate = translate,
          .complete_keys = complete_keys};
}

}  // namespace ruddle
