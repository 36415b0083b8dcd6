// Ministral 3, Devstral 2 and Mistral Small 3: Llama's layout, with queries that grow beyond the first
// context.
#include "models/config_translator.h"
#include "models/decoder.h"

namespace ruddle {
namespace {

constexpr std::string_view kDefaults = R"({"head_dim": 128, "max_position_embeddings": 262144,
    "num_key_value_heads": 8, "rms_norm_eps": 1e-5, "use_sliding_window": true,
    "rope_parameters": {"rope_type": "yarn", "rope_theta": 1e6, "factor": 16, "mscale": 1, "mscale_all_dim": 1,
                        "original_max_position_embeddings": 16384, "llama_4_scaling_beta": 0.1}})";
constexpr std::string_view kGrowthKey = "attention.temperature_scale";
constexpr std::string_view kSpanKey = "rope.scaling.original_context_length";

TensorSpecs tensors(const Hyperparameters& sizes) { return decoder_tensors(sizes, {}); }

Program record(const Family& family, const Hyperparameters& sizes, Weights& weights) {
  AttentionOptions options{.query_growth = static_cast<float>(sizes.keys.real(kGrowthKey, 0, 1e3, 0))};
  if (options.query_growth > 0)
    options.growth_span = sizes.keys.integer(kSpanKey, 1, kMaxTrainedContext, sizes.context);
  Recorder recorder{family, sizes, weights};
  recorder.program.ropes.push_back(make_rope(recorder, sizes.rope));
  record_embedding(recorder);
  return record_layers(recorder, [&] {
    recorder.add_to_residual(record_attention(recorder, options), "attn_output");
    record_feed_forward(recorder);
  });
}

void translate(ConfigTranslator& config) {
  config.add_decoder();
  const JsonValue growth = config.rope()["llama_4_scaling_beta"];
  if (growth.real(0) == 0) return;
  config.set(kGrowthKey, positive_of(growth));
  config.set(kSpanKey, config.original_context(config.rope()));
}

void complete_keys(Keys& keys) {
  keys.accept_spelling("rope.scaling.yarn_beta_fast", "rope.scaling.beta_fast");
  keys.accept_spelling("rope.scaling.yarn_beta_slow", "rope.scaling.beta_slow");
  keys.accept_spelling("rope.scaling.yarn_log_multiplier", "rope.scaling.mscale_all_dim");
  keys.accept_spelling(kGrowthKey, "rope.scaling_beta");
  // Here that multiplier is mscale_all_dim itself, and mscale is taken to be 1.
  const double factor = keys.real("rope.scaling.factor", 0, 1e6, 0);
  const double strength = keys.real("rope.scaling.yarn_log_multiplier", 0, 100, 0);
  keys.assume("rope.scaling.yarn_attn_factor",
              MetadataValue::real(yarn_magnitude(factor) / yarn_magnitude(factor, strength)));
}

}  // namespace

Family mistral3_family() {
  return {.architecture = "mistral3",
          .model_types = {{"ministral3", kDefaults, ModelType::Sliding::kAll, "mistral3"}},
          .pairing = Rope::Pairing::kAdjacent,
          .tensors = tensors,
          .record = record,
          .translate = translate,
          .complete_keys = complete_keys};
}

}  // namespace ruddle
