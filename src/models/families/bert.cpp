// BERT: an encoder with learned positions, whose layers norm after each addition to the residual.
#include <cmath>

#include "models/config_translator.h"
#include "models/recorder.h"

namespace ruddle {
namespace {

constexpr std::string_view kDefaults =
    R"({"hidden_size": 768, "num_hidden_layers": 12, "num_attention_heads": 12,
    "intermediate_size": 3072, "max_position_embeddings": 512, "type_vocab_size": 2, "layer_norm_eps": 1e-12})";
constexpr const char* kPositions = "position_embd.weight";
constexpr const char* kTokenTypes = "token_types.weight";
constexpr int kMaxTokenTypes = 1024;

// Other writers keep the count with the tokenizer. Their tables are cut to the one row that is used.
int token_types(const Hyperparameters& sizes) {
  return sizes.keys.integer("token_type_count", 1, kMaxTokenTypes, 1);
}

// A weight of this shape, and its bias.
void add_module(TensorSpecs& specs, const std::string& name, const std::string& source,
                const std::vector<int>& shape) {
  specs.push_back({name + ".weight", source + ".weight", shape});
  specs.push_back({name + ".bias", source + ".bias", {shape.front()}});
}

TensorSpecs tensors(const Hyperparameters& sizes) {
  const int width = sizes.width, hidden = sizes.feed_forward_width;
  TensorSpecs specs = {
      {std::string(kEmbeddingName), "model.embed_tokens.weight", {sizes.vocabulary, width}},
      {kPositions, "embeddings.position_embeddings.weight", {sizes.context, width}, TensorSpec::kExact},
      {kTokenTypes,
       "embeddings.token_type_embeddings.weight",
       {token_types(sizes), width},
       TensorSpec::kExact}};
  add_module(specs, "token_embd_norm", "embeddings.LayerNorm", {width});
  TensorSpecs each;
  add_module(each, "attn_q", "attention.self.query", {sizes.query_width(), width});
  add_module(each, "attn_k", "attention.self.key", {sizes.kv_width(), width});
  add_module(each, "attn_v", "attention.self.value", {sizes.kv_width(), width});
  add_module(each, "attn_output", "attention.output.dense", {width, sizes.query_width()});
  add_module(each, "attn_output_norm", "attention.output.LayerNorm", {width});
  add_module(each, "ffn_up", "intermediate.dense", {hidden, width});
  add_module(each, "ffn_down", "output.dense", {width, hidden});
  add_module(each, "layer_output_norm", "output.LayerNorm", {width});
  for (int layer = 0; layer < sizes.layers; ++layer) specs = joined(std::move(specs), in_layer(layer, each));
  return specs;
}

// Every token of a single text has the first type, so that row is added to each position's.
Weight positions_with_type(Weights& weights) {
  const Weight& positions = weights.get(kPositions);
  return weights.derive({positions.name, WeightType::kF32, positions.rows, positions.columns},
                        [&](std::byte* out) {
                          const std::vector<float> type = weights.get(kTokenTypes).to_floats();
                          std::vector<float> sums = positions.to_floats();
                          for (size_t i = 0; i < sums.size(); ++i) sums[i] += type[i % positions.columns];
                          std::ranges::copy(std::as_bytes(std::span(sums)), out);
                        });
}

void record_layer_norm(Recorder& recorder, BufferId in, const std::string& name, BufferId out) {
  const Weights& weights = recorder.weights;
  recorder.add(NormRows{.in = in,
                        .norm = {weights.get(name + ".weight"), recorder.sizes.norm_epsilon},
                        .out = out,
                        .bias = weights.get(name + ".bias")});
}

void record_attention(Recorder& recorder) {
  const Hyperparameters& sizes = recorder.sizes;
  const BufferId qkv = recorder.buffer("qkv", sizes.query_width() + 2 * sizes.kv_width());
  const BufferId attended = recorder.buffer("attended", sizes.query_width());
  recorder.add(
      Project{.in = recorder.residual(),
              .segments = {recorder.linear("attn_q"), recorder.linear("attn_k"), recorder.linear("attn_v")},
              .out = qkv});
  recorder.add(RopeStore{.qkv = qkv, .heads = sizes.heads});
  recorder.add(Attention{.query = qkv,
                         .heads = sizes.heads,
                         .scale = 1 / std::sqrt(static_cast<float>(sizes.head_size)),
                         .out = attended,
                         .bidirectional = true});
  recorder.add_to_residual(attended, "attn_output");
}

// An ungated GELU is a gated one whose up values are 0, with an offset of 1.
void record_feed_forward(Recorder& recorder, BufferId state, BufferId zeros) {
  const BufferId up = recorder.buffer("up", recorder.sizes.feed_forward_width);
  const BufferId hidden = recorder.buffer("hidden", recorder.sizes.feed_forward_width);
  Gating ungated = kGeluGating;
  ungated.up_offset = 1;
  recorder.add(Project{.in = state, .segments = {recorder.linear("ffn_up")}, .out = up});
  recorder.add(GateRows{.gates = up, .ups = zeros, .gating = ungated, .out = hidden});
  recorder.add(
      Project{.in = hidden, .segments = {recorder.linear("ffn_down")}, .out = state, .add_to_out = true});
}

Program record(const Family& family, const Hyperparameters& sizes, Weights& weights) {
  Recorder recorder{family, sizes, weights};
  recorder.program.pooling = sizes.pooling;
  recorder.program.ropes.emplace_back();  // It turns no channels.
  // No step reads another's keys, so all layers take turns in one.
  recorder.add_cache_layer({.kv_heads = sizes.kv_heads, .head_size = sizes.head_size});
  // No norm works in place, so the state goes back and forth between two buffers.
  const BufferId residual = recorder.residual(), between = recorder.buffer("between", sizes.width);
  const BufferId zeros = recorder.buffer("zeros", sizes.feed_forward_width);
  recorder.add(
      Embed{.table = weights.get(kEmbeddingName), .out = between, .positions = positions_with_type(weights)});
  record_layer_norm(recorder, between, "token_embd_norm", residual);
  recorder.add(Clear{zeros});
  for (int& layer = recorder.current_layer = 0; layer < sizes.layers; ++layer) {
    record_attention(recorder);
    record_layer_norm(recorder, residual, layer_prefix(layer) + "attn_output_norm", between);
    record_feed_forward(recorder, between, zeros);
    record_layer_norm(recorder, between, layer_prefix(layer) + "layer_output_norm", residual);
  }
  const BufferId states = recorder.program.add_buffer("states", sizes.width, Buffer::Rows::kOutputs);
  recorder.add(SelectOutputs{.in = residual, .out = states});
  recorder.add(Sample{.logits = states, .choices = sizes.width});
  return std::move(recorder.program);
}

void translate(ConfigTranslator& config) {
  if (const std::string name = config.get("hidden_act").string("gelu");
      name != "gelu" && name != "gelu_new" && name != "gelu_pytorch_tanh")
    config.get("hidden_act").reject("; use a model whose activation is gelu");
  if (const JsonValue kind = config.get("position_embedding_type"); kind.string("absolute") != "absolute")
    kind.reject("; use a model with absolute positions");
  if (config.get("is_decoder").boolean(false)) config.get("is_decoder").reject("; use an encoder");
  config.set("block_count", config.layers());
  config.set("context_length", config.count("max_position_embeddings"));
  config.set("embedding_length", config.count("hidden_size"));
  config.set("feed_forward_length", config.count("intermediate_size"));
  config.set("attention.head_count", config.count("num_attention_heads"));
  config.set("attention.layer_norm_epsilon", positive_of(config.get("layer_norm_eps")));
  config.set("attention.causal", MetadataValue::boolean(false));
  config.set("token_type_count", config.count("type_vocab_size"));
  config.metadata.set("tokenizer.ggml.token_type_count",
                      MetadataValue::integer(config.count("type_vocab_size")));
}

void complete_keys(Keys& keys) {
  keys.set("attention.layer_norm_rms_epsilon",
           MetadataValue::real(keys.real("attention.layer_norm_epsilon", 0, 1)));
}

void mend_tensors(FileTensors& tensors, const Hyperparameters& sizes) {
  tensors.keep_rows(kTokenTypes, token_types(sizes));
}

}  // namespace

Family bert_family() {
  return {.architecture = "bert",
          .model_types = {{"bert", kDefaults}},
          .pairing = Rope::Pairing::kAdjacent,
          .traits = Family::kEncoder,
          .tensors = tensors,
          .record = record,
          .translate = translate,
          .complete_keys = complete_keys,
          .mend_tensors = mend_tensors};
}

}  // namespace ruddle
