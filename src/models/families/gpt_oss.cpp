// gpt-oss: attention with sinks, every other layer in a window, and experts with biases and a clamped gate.
#include "models/config_translator.h"
#include "models/decoder.h"
#include "models/experts.h"

namespace ruddle {
namespace {

constexpr std::string_view kDefaults = R"({"head_dim": 64, "max_position_embeddings": 131072,
    "num_key_value_heads": 8, "use_sliding_window": true, "sliding_window": 128, "rms_norm_eps": 1e-5,
    "rope_theta": 150000, "num_experts": 128, "num_experts_per_tok": 4, "norm_topk_prob": true,
    "rope_parameters": {"rope_type": "yarn", "factor": 32, "truncate": false,
                        "original_max_position_embeddings": 4096}})";
constexpr Gating kUsualGating = {.slope = 1.702F, .limit = 7, .up_offset = 1};

// A checkpoint's experts are transposed, and the rows of gate and up take turns.
TensorSpecs mixture_tensors(const Hyperparameters& sizes) {
  const int count = sizes.experts.count, hidden = sizes.experts.width, width = sizes.width;
  TensorSpecs specs = {{"ffn_gate_inp.weight", "mlp.router.weight", {count, width}, TensorSpec::kExact},
                       {"ffn_gate_inp.bias", "mlp.router.bias", {count}}};
  const auto add = [&](const std::string& matrix, const std::string& source, int rows, int columns, int turns,
                       int turn) {
    const std::string each = "mlp.experts." + std::string(kExpertNumber) + '.' + matrix + "_proj";
    specs.push_back({"ffn_" + matrix + "_exps.weight",
                     each + ".weight",
                     {count, rows, columns},
                     0,
                     TensorSpec::Slice{source, {count, columns, turns * rows}, 0, true, turns, turn}});
    specs.push_back({"ffn_" + matrix + "_exps.bias",
                     each + ".bias",
                     {count, rows},
                     0,
                     TensorSpec::Slice{source + "_bias", {count, turns * rows}, 0, false, turns, turn}});
  };
  add("gate", "mlp.experts.gate_up_proj", hidden, width, 2, 0);
  add("up", "mlp.experts.gate_up_proj", hidden, width, 2, 1);
  add("down", "mlp.experts.down_proj", width, hidden, 1, 0);
  return specs;
}

TensorSpecs tensors(const Hyperparameters& sizes) {
  TensorSpecs extras = attention_biases(sizes, TensorSpec::kOptional);
  extras.push_back({"attn_sinks.weight", "self_attn.sinks", {sizes.heads}});
  return decoder_tensors(sizes, extras, mixture_tensors(sizes), "post_attention_norm");
}

Program record(const Family& family, const Hyperparameters& sizes, Weights& weights) {
  Recorder recorder{family, sizes, weights, kUsualGating};
  recorder.gating.slope = static_cast<float>(sizes.keys.real("swiglu_alpha", 1e-3, 1e3, kUsualGating.slope));
  recorder.gating.limit = static_cast<float>(sizes.keys.real("swiglu_limit", 1e-3, 1e15, kUsualGating.limit));
  recorder.program.ropes.push_back(make_rope(recorder, sizes.rope));
  record_embedding(recorder);
  return record_layers(recorder, [&] {
    recorder.add_to_residual(record_attention(recorder), "attn_output");
    record_feed_forward(recorder);
  });
}

void translate(ConfigTranslator& config) {
  config.set("rope.scaling.type", MetadataValue::string("none"));
  config.set("rope.scaling.yarn_truncate", MetadataValue::boolean(true));
  config.add_decoder();
  config.set("expert_feed_forward_length", config.count("intermediate_size"));
  for (const char* key : {"swiglu_alpha", "swiglu_limit"}) {
    if (config.get(key)) config.set(key, positive_of(config.get(key)));
  }
}

// As the published models have them.
void complete_keys(Keys& keys) {
  keys.integer("expert_count", 1, kMaxExperts);
  keys.accept_spelling("feed_forward_length", "expert_feed_forward_length");
  keys.assume("rope.scaling.type", MetadataValue::string("yarn"));
  keys.assume("rope.scaling.yarn_truncate", MetadataValue::boolean(false));
}

void mend_tensors(FileTensors& tensors, const Hyperparameters& sizes) {
  tensors.rename_in_layers(sizes.layers, "attn_out.weight", "attn_output.weight");
  tensors.rename_in_layers(sizes.layers, "attn_out.bias", "attn_output.bias");
  tensors.rename_in_layers(sizes.layers, "attn_sinks", "attn_sinks.weight");
  tensors.rename_in_layers(sizes.layers, "ffn_norm.weight", "post_attention_norm.weight");
  for (int layer = 0; layer < sizes.layers; ++layer) {
    for (const char* ending : {".weight", ".bias"}) {
      TensorSpecs parts = in_layer(layer, mixture_tensors(sizes));
      std::erase_if(parts, [&](const TensorSpec& spec) {
        return !spec.slice || spec.slice->turns == 1 || !spec.name.ends_with(ending);
      });
      tensors.split(layer_prefix(layer) + "ffn_gate_up_exps" + ending, parts,
                    FileTensors::Joining::kAlternating);
    }
  }
}

}  // namespace

Family gpt_oss_family() {
  return {.architecture = "gpt-oss",
          .other_name = "gptoss",
          .model_types = {{"gpt_oss", kDefaults, ModelType::Sliding::kPeriodic}},
          .pairing = Rope::Pairing::kHalves,
          .traits = Family::kExperts | Family::kNormalizedChoices,
          .window_period = 2,
          .tensors = tensors,
          .record = record,
          .translate = translate,
          .complete_keys = complete_keys,
          .mend_tensors = mend_tensors};
}

}  // namespace ruddle
