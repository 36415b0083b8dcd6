// Gemma 4. Its sliding and global layers differ in their heads, and the last ones may borrow earlier keys and
// values. The small models give each layer an embedding of its own, and one has experts beside its
// feed-forward.
#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "models/config_translator.h"
#include "models/decoder.h"
#include "models/experts.h"

namespace ruddle {
namespace {

using enum TensorSpec::Flags;

constexpr std::string_view kDefaults = R"({"num_key_value_heads": 4, "head_dim": 256, "global_head_dim": 512,
    "hidden_activation": "gelu_pytorch_tanh", "max_position_embeddings": 131072, "tie_word_embeddings": true,
    "use_sliding_window": true, "sliding_window": 512, "hidden_size_per_layer_input": 256})";
constexpr std::string_view kUnifiedDefaults = R"({"num_key_value_heads": 4, "head_dim": 256,
    "global_head_dim": 512, "hidden_activation": "gelu_pytorch_tanh", "max_position_embeddings": 262144,
    "tie_word_embeddings": true, "use_sliding_window": true, "sliding_window": 1024})";
constexpr std::string_view kDefaultRope = R"({"sliding_attention": {"rope_theta": 1e4},
    "full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6}})";
constexpr float kStillPair = 1e30F;  // GGUF's divisor for a pair that doesn't turn.

struct Layer {
  int kv_heads = 0;
  int head_size = 0;
  int feed_forward_width = 0;
  std::optional<int>
      lender;  // The layer whose keys and values it uses. That is its cache layer's number too.
};

int local_head_size(const Hyperparameters& sizes) {
  const int size = sizes.keys.integer("attention.key_length_swa", 2, kMaxHeadSize, sizes.head_size);
  return sizes.keys.integer("attention.value_length_swa", size, size, size);
}

int own_embedding_width(const Hyperparameters& sizes) {
  return sizes.keys.integer("embedding_length_per_layer_input", 0, kMaxWidth / sizes.layers, 0);
}

std::vector<Layer> read_layers(const Hyperparameters& sizes) {
  const Keys& keys = sizes.keys;
  const auto kv_heads =
      keys.for_each_layer("attention.head_count_kv", sizes.layers, 1, sizes.heads, sizes.heads);
  const auto widths = keys.for_each_layer("feed_forward_length", sizes.layers, 1, kMaxWidth);
  const int owners = sizes.layers - keys.integer("attention.shared_kv_layers", 0, sizes.layers - 1, 0);
  std::vector<Layer> layers;
  std::optional<int> last_owners[2];  // Global, sliding.
  for (int index = 0; index < sizes.layers; ++index) {
    const bool slides = sizes.windows[index] > 0;
    std::optional<int>& last_owner = last_owners[slides ? 1 : 0];
    if (index < owners) last_owner = index;
    if (!last_owner) keys.reject("attention.shared_kv_layers", fmt::format("leaves layer {} no keys", index));
    if (sizes.heads % kv_heads[index] != 0 || kv_heads[index] != kv_heads[*last_owner])
      keys.reject("attention.head_count_kv", fmt::format("is {} in layer {}", kv_heads[index], index));
    layers.push_back({kv_heads[index], slides ? local_head_size(sizes) : sizes.head_size, widths[index],
                      index < owners ? std::nullopt : last_owner});
  }
  return layers;
}

TensorSpecs mixture_tensors(const Hyperparameters& sizes) {
  TensorSpecs specs = routed_expert_tensors(sizes);
  for (TensorSpec& spec : specs) {
    for (std::string* name : {&spec.checkpoint_name, &spec.slice->name}) name->erase(0, name->find('.') + 1);
  }
  specs.front() = {"ffn_gate_inp.weight", "router.proj.weight", {sizes.experts.count, sizes.width}, kExact};
  return joined(specs, {{"ffn_gate_inp.scale", "router.scale", {sizes.width}},
                        {"ffn_down_exps.scale", "router.per_expert_scale", {sizes.experts.count}},
                        {"pre_ffw_norm_2.weight", "pre_feedforward_layernorm_2.weight", {sizes.width}},
                        {"post_ffw_norm_1.weight", "post_feedforward_layernorm_1.weight", {sizes.width}},
                        {"post_ffw_norm_2.weight", "post_feedforward_layernorm_2.weight", {sizes.width}}});
}

TensorSpecs layer_tensors(const Hyperparameters& sizes, const Layer& layer) {
  const Hyperparameters own{.width = sizes.width,
                            .feed_forward_width = layer.feed_forward_width,
                            .heads = sizes.heads,
                            .kv_heads = layer.kv_heads,
                            .head_size = layer.head_size};
  TensorSpecs specs =
      joined(joined(attention_tensors(own), head_norm_tensors(own)), attention_biases(own, kOptional));
  for (TensorSpec& spec : specs) {
    if (spec.name.starts_with("attn_v") || (layer.lender && spec.name.starts_with("attn_k")))
      spec.flags |= kOptional;
  }
  specs = joined(joined(specs, sandwich_norm_tensors(own)), feed_forward_tensors(own));
  specs.push_back({"layer_output_scale.weight", "layer_scalar", {1}, kOptional});
  if (sizes.experts.count > 0) specs = joined(specs, mixture_tensors(sizes));
  const int narrow = own_embedding_width(sizes);
  if (narrow == 0) return specs;
  return joined(specs, {{"inp_gate.weight", "per_layer_input_gate.weight", {narrow, sizes.width}},
                        {"proj.weight", "per_layer_projection.weight", {sizes.width, narrow}},
                        {"post_norm.weight", "post_per_layer_input_norm.weight", {sizes.width}}});
}

TensorSpecs tensors(const Hyperparameters& sizes) {
  const std::vector<Layer> layers = read_layers(sizes);
  TensorSpecs specs = model_tensors(sizes, [&](int layer) { return layer_tensors(sizes, layers[layer]); });
  const int narrow = own_embedding_width(sizes), all = narrow * sizes.layers;
  if (narrow == 0) return specs;
  return joined(
      specs, {{"per_layer_token_embd.weight", "model.embed_tokens_per_layer.weight", {sizes.vocabulary, all}},
              {"per_layer_model_proj.weight", "model.per_layer_model_projection.weight", {all, sizes.width}},
              {"per_layer_proj_norm.weight", "model.per_layer_projection_norm.weight", {narrow}}});
}

// Returns a buffer of [layers][narrow].
BufferId record_own_embeddings(Recorder& recorder, int narrow) {
  const Hyperparameters& sizes = recorder.sizes;
  const Weights& weights = recorder.weights;
  const BufferId embeddings = recorder.buffer("layer_embeddings", narrow * sizes.layers);
  const BufferId projected = recorder.buffer("layer_projections", narrow * sizes.layers);
  recorder.add(Embed{.table = weights.get("per_layer_token_embd.weight"),
                     .out = embeddings,
                     .scale = std::sqrt(static_cast<float>(narrow))});
  recorder.current_layer = 0;
  recorder.add(Project{.in = recorder.residual(),
                       .segments = {{weights.get("per_layer_model_proj.weight")}},
                       .out = projected});
  // The model first divides by sqrt(width), which shows only in the norm's epsilon.
  recorder.add(NormRows{.in = projected,
                        .norm = {weights.get("per_layer_proj_norm.weight"), sizes.norm_epsilon * sizes.width},
                        .out = embeddings,
                        .add_to_out = true,
                        .scale = std::sqrt(0.5F)});
  return embeddings;
}

// Returns a buffer with the sum of the normed feed-forward, which is in `branch`, and the normed experts.
BufferId record_mixture(Recorder& recorder, BufferId branch) {
  const Hyperparameters& sizes = recorder.sizes;
  const BufferId sum = recorder.buffer("mixture", sizes.width),
                 normed = recorder.buffer("normed", sizes.width);
  const Weight stored = *recorder.find("ffn_gate_inp.scale");
  std::vector<float> gains = stored.to_floats();
  for (float& gain : gains) gain /= std::sqrt(static_cast<float>(sizes.width));
  const Route route =
      route_of(recorder, RmsNorm{recorder.weights.derive_vector(stored.name, gains), sizes.norm_epsilon});
  recorder.add(NormRows{.in = branch, .norm = *recorder.norm("post_ffw_norm_1"), .out = sum});
  recorder.add(NormRows{.in = recorder.residual(), .norm = *recorder.norm("pre_ffw_norm_2"), .out = normed});
  recorder.add(Clear{.out = branch});
  recorder.add(route);
  record_chosen_experts(recorder, route, "_exps", normed, branch);
  recorder.add(
      NormRows{.in = branch, .norm = *recorder.norm("post_ffw_norm_2"), .out = sum, .add_to_out = true});
  return sum;
}

// Values are normed without a weight.
RmsNorm plain_norm(Recorder& recorder, int size) {
  const std::string name = fmt::format("ones_{}", size);
  if (!recorder.weights.find(name))
    recorder.weights.put(recorder.weights.derive_vector(name, std::vector<float>(size, 1)));
  return {recorder.weights.get(name), recorder.sizes.norm_epsilon};
}

void record_layer(Recorder& recorder, const Layer& layer, std::optional<BufferId> embeddings) {
  const auto stored_scale = recorder.find("layer_output_scale.weight");
  const float scale = stored_scale ? stored_scale->to_floats().front() : 1;
  const BufferId attended =
      record_attention(recorder, {.kv_heads = layer.kv_heads,
                                  .head_size = layer.head_size,
                                  .scale = 1,
                                  .rope = recorder.sizes.windows[recorder.current_layer] > 0 ? 1 : 0,
                                  .value_norm = plain_norm(recorder, layer.head_size),
                                  .borrowed_cache = layer.lender});
  recorder.add_normed_to_residual(recorder.add_branch(attended, "attn_output"), "post_attention_norm");

  BufferId branch =
      recorder.add_branch(recorder.add_gated("", recorder.residual(), recorder.norm("ffn_norm")), "ffn_down");
  if (recorder.sizes.experts.count > 0) branch = record_mixture(recorder, branch);
  recorder.add_normed_to_residual(branch, "post_ffw_norm", embeddings ? 1 : scale);
  if (!embeddings) return;

  const int narrow = recorder.matrix("inp_gate").rows;
  const BufferId gates = recorder.buffer("embedding_gates", narrow),
                 gated = recorder.buffer("gated_embedding", narrow);
  recorder.add(Project{.in = recorder.residual(), .segments = {recorder.linear("inp_gate")}, .out = gates});
  recorder.add(GateRows{.gates = gates,
                        .ups = *embeddings,
                        .up_column = recorder.current_layer * narrow,
                        .gating = recorder.gating,
                        .out = gated});
  recorder.add_normed_to_residual(recorder.add_branch(gated, "proj"), "post_norm", scale);
}

Program record(const Family& family, const Hyperparameters& sizes, Weights& weights) {
  const Keys& keys = sizes.keys;
  const std::vector<Layer> layers = read_layers(sizes);
  Recorder recorder{family, sizes, weights, kGeluGating};
  const int local_size = local_head_size(sizes);
  const RopeSettings local{.channels = keys.integer("rope.dimension_count_swa", 2, local_size, local_size),
                           .base = keys.real("rope.freq_base_swa", 1.001, 1e15, 10000)};
  recorder.program.ropes = {make_rope(recorder, sizes.rope), make_rope(recorder, local, "")};
  record_embedding(recorder, std::sqrt(static_cast<float>(sizes.width)));
  std::optional<BufferId> embeddings;
  if (const int narrow = own_embedding_width(sizes); narrow > 0)
    embeddings = record_own_embeddings(recorder, narrow);
  return record_layers(
      recorder, [&] { record_layer(recorder, layers[recorder.current_layer], embeddings); },
      static_cast<float>(keys.real("final_logit_softcapping", 0, 1e6, 0)));
}

// transformers now saves these two for each layer. Published configs have them once, under other names.
int64_t global_setting(const ConfigTranslator& config, std::string_view key, const JsonValue& published) {
  if (!config.get("per_layer_config")) return count_of(published, config.count(key));
  std::optional<int64_t> value;
  for (const JsonValue& layer : config.get("per_layer_config").members()) {
    const int64_t own = count_of(layer[key], config.count(key));
    if (value.value_or(own) != own) layer.reject("; use a model whose global layers are alike");
    value = own;
  }
  return value.value_or(config.count(key));
}

void translate_rope(ConfigTranslator& config, int64_t global_size) {
  const JsonValue both = config.rope() ? config.rope() : JsonValue::parse(kDefaultRope, "the defaults");
  const JsonValue local = both["sliding_attention"], global = both["full_attention"];
  if (local["rope_type"].string("default") != "default")
    local["rope_type"].reject("; use a model whose sliding layers have a plain rope");
  const std::string type = global["rope_type"].string("default");
  if (type != "default" && type != "proportional")
    global["rope_type"].reject("; use a model whose global layers have a plain or proportional rope");
  config.set("rope.dimension_count", global_size);
  config.set("rope.dimension_count_swa", config.head_size());
  config.set("rope.freq_base", positive_of(global["rope_theta"]));
  config.set("rope.freq_base_swa", positive_of(local["rope_theta"]));

  // A proportional rope pairs the whole head's halves, but turns only the first pairs.
  const bool is_plain = type == "default";
  const double share = is_plain ? 1 : positive_of(global["partial_rotary_factor"], 1);
  std::vector<float>& divisors = config.computed_tensors[std::string(kRopeDivisorsName)];
  divisors.assign(std::min<int64_t>(global_size, kMaxHeadSize) / 2, kStillPair);
  std::fill_n(divisors.begin(),
              static_cast<size_t>(std::min(share, 1.0) * static_cast<double>(divisors.size())),
              is_plain ? 1 : static_cast<float>(positive_of(global["factor"], 1)));
}

void translate(ConfigTranslator& config) {
  config.add_layers();
  MetadataValue::Integers slides = config.layers_of_type("sliding_attention"), kv_heads, widths;
  if (slides.empty()) slides = config.periodic_layers(6);
  slides.back() = 0;
  const int64_t global_size = global_setting(config, "head_dim", config.get("global_head_dim"));
  const int64_t global_heads =
      global_setting(config, "num_key_value_heads",
                     config.get(config.get("attention_k_eq_v").boolean(false) ? "num_global_key_value_heads"
                                                                              : "num_key_value_heads"));
  const int64_t borrowers =
      config.get("num_kv_shared_layers").integer(0) == 0 ? 0 : config.count("num_kv_shared_layers");
  for (int64_t layer = 0; layer < config.layers(); ++layer) {
    const bool is_wide =
        config.get("use_double_wide_mlp").boolean(false) && layer >= config.layers() - borrowers;
    kv_heads.push_back(slides[layer] != 0 ? config.count("num_key_value_heads") : global_heads);
    widths.push_back(config.count("intermediate_size") * (is_wide ? 2 : 1));
  }
  config.set("attention.sliding_window_pattern", MetadataValue{ValueType::kBool, true, std::move(slides)});
  config.set("attention.head_count_kv", MetadataValue::integers(std::move(kv_heads)));
  config.set("feed_forward_length", MetadataValue::integers(std::move(widths)));
  config.set("attention.shared_kv_layers", borrowers);
  for (const std::string key : {"attention.key_length", "attention.value_length"}) {
    config.set(key, global_size);
    config.set(key + "_swa", config.head_size());
  }
  const JsonValue narrow = config.get("hidden_size_per_layer_input");
  config.set("embedding_length_per_layer_input", narrow.integer(0) == 0 ? 0 : count_of(narrow));
  if (const JsonValue cap = config.get("final_logit_softcapping"))
    config.set("final_logit_softcapping", positive_of(cap));
  if (config.get("enable_moe_block").boolean(false)) {
    config.set("expert_count", config.count("num_experts"));
    config.set("expert_used_count", config.count("top_k_experts"));
    config.set("expert_feed_forward_length",
               config.count(config.get("moe_intermediate_size") ? "moe_intermediate_size"
                                                                : "expert_intermediate_size"));
  }
  translate_rope(config, global_size);
}

void mend_tensors(FileTensors& tensors, const Hyperparameters& sizes) {
  tensors.rename_in_layers(sizes.layers, "ffn_gate_inp.per_expert_scale", "ffn_down_exps.scale");
}

}  // namespace

Family gemma4_family() {
  return {.architecture = "gemma4",
          .model_types = {{"gemma4_text", kDefaults, ModelType::Sliding::kPeriodic, "gemma4"},
                          {"gemma4_unified_text", kUnifiedDefaults, ModelType::Sliding::kPeriodic,
                           "gemma4_unified"}},
          .pairing = Rope::Pairing::kHalves,
          .traits = Family::kExperts | Family::kNormalizedChoices | Family::kListedSizes,
          .window_period = 6,
          .tensors = tensors,
          .record = record,
          .translate = translate,
          .mend_tensors = mend_tensors};
}

}  // namespace ruddle
