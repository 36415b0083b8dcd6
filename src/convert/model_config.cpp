#include "convert/model_config.h"

#include <algorithm>
#include <limits>

#include "base/error.h"
#include "models/adapter.h"

namespace ruddle {
namespace {

int64_t count(const JsonValue& value, std::optional<int64_t> fallback = {}) {
  const int64_t number = value.integer(fallback);
  if (number < 1 || number > std::numeric_limits<int32_t>::max()) {
    value.reject(", outside the range 1 to 2^31; fix the file");
  }
  return number;
}

double positive(const JsonValue& value, std::optional<double> fallback = {}) {
  const double number = value.real(fallback);
  if (number <= 0 || number > 1e15) value.reject(", outside the range 0 to 1e15; fix the file");
  return number;
}

class Translator {
 public:
  Translator(const JsonValue& json, const ModelTypeMatch& match)
      : config_{json, &match.family},
        sliding_(match.type.sliding),
        defaults_(JsonValue::parse(match.type.config_defaults, "the defaults")) {}

  ModelConfig translate() {
    config_.metadata.set("general.architecture", MetadataValue::string(std::string(architecture())));
    config_.prediction_layers = get("num_nextn_predict_layers").integer(0);
    config_.tied_embeddings = get("tie_word_embeddings").boolean(false);
    read_quantization();
    reject_variants();
    add_sizes();
    latent() ? add_latent_heads() : add_plain_heads();
    if (defaults_.has("num_experts")) add_experts();
    add_windows();
    add_rope();
    return std::move(config_);
  }

 private:
  std::string_view architecture() const { return config_.family->architecture; }
  bool latent() const { return config_.family->has(Family::kLatentAttention); }

  JsonValue get(std::string_view key) const {
    return config_.json.has(key) || !defaults_.has(key) ? config_.json[key] : defaults_[key];
  }

  void set(std::string_view key, MetadataValue value) {
    config_.metadata.set(fmt::format("{}.{}", architecture(), key), std::move(value));
  }
  void set(std::string_view key, int64_t value) { set(key, MetadataValue::integer(value)); }
  void set(std::string_view key, double value) { set(key, MetadataValue::real(value)); }

  // DeepSeek-V3 and R1 are published only in FP8, with a scale for each block of a matrix.
  void read_quantization() {
    const JsonValue quantized = get("quantization_config");
    if (!quantized) return;
    const JsonValue method = quantized["quant_method"];
    if (method && method.string() != "fp8") {
      method.reject(
          ", whose weights don't convert; name the model's original 16-bit weights, with --base if they are "
          "for an adapter");
    }
    const std::vector<JsonValue> block = quantized["weight_block_size"].items();
    if (quantized["quant_method"].string("") != "fp8" || block.size() != 2) {
      quantized.reject(
          "; of quantized checkpoints only FP8 in blocks converts, so use the model's 16-bit weights");
    }
    config_.fp8_block = {static_cast<int>(count(block[0])), static_cast<int>(count(block[1]))};
  }

  void reject_variants() const {
    if (const std::string name = get("hidden_act").string("silu"); name != "silu" && name != "swish") {
      get("hidden_act").reject("; use a model whose activation is silu");
    }
    if (get("mlp_bias").boolean(false)) get("mlp_bias").reject("; use a model without feed-forward biases");
  }

  void add_sizes() {
    set("block_count", count(get("num_hidden_layers")));
    set("context_length", count(get("max_position_embeddings")));
    set("embedding_length", count(get("hidden_size")));
    set("feed_forward_length", count(get("intermediate_size")));
    set("attention.head_count", count(get("num_attention_heads")));
    set("attention.layer_norm_rms_epsilon", positive(get("rms_norm_eps"), 1e-6));
  }

  void add_plain_heads() {
    const int64_t heads = count(get("num_attention_heads"));
    const int64_t head_size = count(get("head_dim"), count(get("hidden_size")) / heads);
    set("attention.head_count_kv", count(get("num_key_value_heads"), heads));
    set("attention.key_length", head_size);
    set("attention.value_length", head_size);
    set("rope.dimension_count", head_size);
  }

  void add_latent_heads() {
    if (!get("rope_interleave").boolean(true))
      get("rope_interleave").reject("; use a model whose rope turns neighbours");
    const int64_t rank = count(get("kv_lora_rank")), turned = count(get("qk_rope_head_dim"));
    set("attention.head_count_kv", int64_t{1});
    set("attention.q_lora_rank", get("q_lora_rank") ? count(get("q_lora_rank")) : 0);
    set("attention.kv_lora_rank", rank);
    set("attention.key_length", rank + turned);
    set("attention.value_length", rank);
    set("attention.key_length_mla", count(get("qk_nope_head_dim")) + turned);
    set("attention.value_length_mla", count(get("v_head_dim")));
    set("rope.dimension_count", turned);
  }

  void add_experts() {
    if (get("decoder_sparse_step").integer(1) != 1 || !get("mlp_only_layers").items().empty()) {
      get(get("mlp_only_layers").items().empty() ? "decoder_sparse_step" : "mlp_only_layers")
          .reject("; use a model with experts in every layer");
    }
    const char* key = get("n_routed_experts")    ? "n_routed_experts"
                      : get("num_local_experts") ? "num_local_experts"
                                                 : "num_experts";
    set("expert_count", count(get(key)));
    set("expert_used_count", count(get("num_experts_per_tok")));
    set("expert_weights_norm", MetadataValue::boolean(get("norm_topk_prob").boolean(false)));
    if (defaults_.has("moe_intermediate_size"))
      set("expert_feed_forward_length", count(get("moe_intermediate_size")));
    if (config_.family->has(Family::kSharedExpert))
      set("expert_shared_feed_forward_length", count(get("shared_expert_intermediate_size")));
    if (defaults_.has("topk_method")) add_deepseek_routing();
  }

  void add_deepseek_routing() {
    // transformers takes the score from the model's type and DeepSeek's own code from the config, and for V2
    // only the latter normalizes. A config on which they disagree has no one right result.
    const std::string score = defaults_["scoring_func"].string(),
                      method = get("topk_method").string("greedy");
    const bool sigmoid = score == "sigmoid";
    const auto reject_unless = [&](bool agreed, std::string_view key) {
      if (!agreed)
        get(key).reject(", which transformers doesn't apply to this model_type; use a model that it runs");
    };
    reject_unless(get("scoring_func").string(score) == score, "scoring_func");
    reject_unless(sigmoid ? method == "noaux_tc" : method == "greedy" || method == "group_limited_greedy",
                  "topk_method");
    reject_unless(sigmoid || !get("norm_topk_prob").boolean(false), "norm_topk_prob");
    reject_unless(get("moe_layer_freq").integer(1) == 1, "moe_layer_freq");

    const auto count_or_none = [&](std::string_view key) {
      return get(key).integer(0) == 0 ? 0 : count(get(key));
    };
    set("expert_gating_func", int64_t{sigmoid ? 2 : 1});
    set("expert_weights_scale", positive(get("routed_scaling_factor"), 1));
    set("expert_shared_count", count_or_none("n_shared_experts"));
    set("leading_dense_block_count", count_or_none("first_k_dense_replace"));
    if (method == "greedy") return;
    set("expert_group_count", count(get("n_group")));
    set("expert_group_used_count", count(get("topk_group")));
  }

  void add_windows() {
    if (!get("use_sliding_window").boolean(false) || !get("sliding_window")) return;
    const int64_t layers = count(get("num_hidden_layers"));
    if (layers > kMaxLayers) return;  // Reported with the other sizes.
    MetadataValue::Integers slides;
    for (const JsonValue& type : get("layer_types").items())
      slides.push_back(type.string() == "sliding_attention");
    if (slides.empty()) {
      const int64_t first = get("max_window_layers").integer(0);
      using enum ModelType::Sliding;
      for (int64_t layer = 0; layer < layers; ++layer) {
        slides.push_back(
            sliding_ == kAll ||
            (sliding_ == kFromMaxWindowLayers ? layer >= first : layer < first && layer % 2 == 0));
      }
    }
    const auto sliding_layers = std::count(slides.begin(), slides.end(), 1);
    if (sliding_layers > 0) set("attention.sliding_window", count(get("sliding_window")));
    if (sliding_layers > 0 && sliding_layers != layers) {
      set("attention.sliding_window_pattern", MetadataValue{ValueType::kBool, true, std::move(slides)});
    }
  }

  void add_rope() {
    // transformers 5 moved rope_scaling and rope_theta into rope_parameters. The old name wins there too.
    const JsonValue rope = get(get("rope_scaling").members().empty() ? "rope_parameters" : "rope_scaling");
    const auto inner_or_outer = [&](std::string_view key) { return rope[key] ? rope[key] : get(key); };
    if (rope.has("full_attention")) rope.reject("; use a model with one rope for all layers");
    if (const JsonValue share = inner_or_outer("partial_rotary_factor"); share.real(1) != 1) {
      share.reject("; use a model whose rope turns whole heads");
    }
    set("rope.freq_base", positive(inner_or_outer("rope_theta"), 10000));

    const JsonValue type = rope[rope["rope_type"] ? "rope_type" : "type"];
    const std::string name = type.string("default");
    if (name == "linear") {
      set("rope.scaling.type", MetadataValue::string(name));
      set("rope.scaling.factor", positive(rope["factor"]));
    } else if (name == "llama3") {
      config_.llama3_scaling = {positive(rope["factor"]), positive(rope["low_freq_factor"]),
                                positive(rope["high_freq_factor"]),
                                static_cast<double>(original_context(rope))};
    } else if (name == "yarn") {
      add_yarn(rope);
    } else if (name != "default") {
      type.reject("; the rope scalings that convert are default, linear, llama3 and yarn");
    }
  }

  int64_t original_context(const JsonValue& rope) const {
    constexpr std::string_view kKey = "original_max_position_embeddings";
    return count(get(kKey) ? get(kKey) : rope[kKey], count(get("max_position_embeddings")));
  }

  void add_yarn(const JsonValue& rope) {
    const int64_t original = original_context(rope);
    const double factor = positive(rope["factor"], get("max_position_embeddings").real() / original);
    set("rope.scaling.type", MetadataValue::string("yarn"));
    set("rope.scaling.factor", factor);
    set("rope.scaling.original_context_length", original);
    if (rope["beta_fast"].real(0) != 0) set("rope.scaling.yarn_beta_fast", positive(rope["beta_fast"]));
    if (rope["beta_slow"].real(0) != 0) set("rope.scaling.yarn_beta_slow", positive(rope["beta_slow"]));
    if (!rope["truncate"].boolean(true)) set("rope.scaling.yarn_truncate", MetadataValue::boolean(false));

    const double usual = yarn_magnitude(factor);
    const double above = rope["mscale"].real(0);
    const double below = rope["mscale_all_dim"].real(0);
    const double implied =
        above != 0 && below != 0 ? yarn_magnitude(factor, above) / yarn_magnitude(factor, below) : usual;
    const double magnitude = positive(rope["attention_factor"], implied);
    const bool scales_scores = latent() && below != 0;
    if (scales_scores) set("rope.scaling.yarn_log_multiplier", 0.1 * below);
    // llama.cpp reads only this key, and multiplies it by the magnitude that it assumes.
    const double assumed = scales_scores ? 1 : usual;
    if (magnitude != assumed) set("rope.scaling.attn_factor", magnitude / assumed);
  }

  ModelConfig config_;
  ModelType::Sliding sliding_;
  JsonValue defaults_;
};

}  // namespace

ModelConfig read_model_config(const Path& folder) {
  if (holds_only_adapter(folder)) {
    fail(
        "{} holds only a LoRA adapter; give it to --lora beside its base model, or merge it with `ruddle "
        "convert`",
        folder.string());
  }
  if (std::error_code error; !std::filesystem::exists(folder / "config.json", error)) {
    fail("{} has no config.json; name a model's Hugging Face folder", folder.string());
  }
  return parse_model_config(JsonValue::read(folder / "config.json"));
}

ModelConfig parse_model_config(const JsonValue& json) {
  return Translator(json, find_model_type(json["model_type"].string())).translate();
}

}  // namespace ruddle
