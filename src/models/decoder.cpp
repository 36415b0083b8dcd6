#include "models/decoder.h"

#include <cmath>

#include "base/error.h"
#include "models/weights.h"

namespace ruddle {
namespace {

using enum TensorSpec::Flags;

std::string layer_prefix(int layer) { return fmt::format("blk.{}.", layer); }

Rope make_rope(const Family& family, const RopeSettings& settings, const Weights& weights) {
  std::vector<float> divisors;
  if (const auto stored = weights.find(kRopeDivisorsName)) divisors = stored->to_floats();
  for (const float divisor : divisors) {
    if (!(divisor > 1e-6F))
      fail("tensor {} holds {}; download or convert it again", kRopeDivisorsName, divisor);
  }
  return {family.pairing, rope_frequencies(settings, divisors), static_cast<float>(settings.magnitude)};
}

class Recorder {
 public:
  Recorder(const Hyperparameters& sizes, const Weights& weights) : sizes_(sizes), weights_(weights) {}

  Program record(Rope rope) {
    program_.ropes.push_back(std::move(rope));
    add(Embed{.table = weights_.get(kEmbeddingName), .out = residual_});
    for (int layer = 0; layer < sizes_.layers; ++layer) {
      attention(layer);
      feed_forward(layer);
    }
    output();
    return std::move(program_);
  }

 private:
  void add(decltype(Op::kind) op) { program_.ops.push_back({std::move(op)}); }

  std::optional<RmsNorm> norm(const std::string& name) const {
    const auto weight = weights_.find(name + ".weight");
    return weight ? std::optional(RmsNorm{*weight, sizes_.norm_epsilon}) : std::nullopt;
  }

  Project::Segment linear(const std::string& name) const {
    return {weights_.get(name + ".weight"), weights_.find(name + ".bias")};
  }

  void attention(int layer) {
    const std::string block = layer_prefix(layer);
    program_.cache_layers.push_back({sizes_.kv_heads, sizes_.head_size});
    add(Project{.in = residual_,
                .norm = norm(block + "attn_norm"),
                .segments = {linear(block + "attn_q"), linear(block + "attn_k"), linear(block + "attn_v")},
                .out = qkv_});
    add(RopeStore{.qkv = qkv_,
                  .heads = sizes_.heads,
                  .cache_layer = layer,
                  .query_norm = norm(block + "attn_q_norm"),
                  .key_norm = norm(block + "attn_k_norm")});
    add(Attention{.query = qkv_,
                  .heads = sizes_.heads,
                  .cache_layer = layer,
                  .scale = 1 / std::sqrt(static_cast<float>(sizes_.head_size)),
                  .window = sizes_.windows[layer],
                  .out = attended_});
    add(Project{
        .in = attended_, .segments = {linear(block + "attn_output")}, .out = residual_, .add_to_out = true});
  }

  void feed_forward(int layer) {
    const std::string block = layer_prefix(layer);
    add(GatedProject{.in = residual_,
                     .norm = norm(block + "ffn_norm"),
                     .gate = weights_.get(block + "ffn_gate.weight"),
                     .up = weights_.get(block + "ffn_up.weight"),
                     .out = hidden_});
    add(Project{
        .in = hidden_, .segments = {linear(block + "ffn_down")}, .out = residual_, .add_to_out = true});
  }

  void output() {
    const BufferId selected = program_.add_buffer("selected", sizes_.width, Buffer::Rows::kOutputs);
    const BufferId logits = program_.add_buffer("logits", sizes_.vocabulary, Buffer::Rows::kOutputs);
    const Weight table = weights_.find("output.weight").value_or(weights_.get(kEmbeddingName));
    add(SelectOutputs{.in = residual_, .out = selected});
    add(Project{.in = selected, .norm = norm("output_norm"), .segments = {{table}}, .out = logits});
    add(Sample{.logits = logits, .choices = sizes_.vocabulary});
  }

  const Hyperparameters& sizes_;
  const Weights& weights_;
  Program program_;
  // All layers share these.
  BufferId residual_ = program_.add_buffer("residual", sizes_.width);
  BufferId qkv_ = program_.add_buffer("qkv", sizes_.query_width() + 2 * sizes_.kv_width());
  BufferId attended_ = program_.add_buffer("attended", sizes_.query_width());
  BufferId hidden_ = program_.add_buffer("hidden", sizes_.feed_forward_width);
};

}  // namespace

std::vector<TensorSpec> decoder_tensors(const Hyperparameters& sizes,
                                        const std::vector<TensorSpec>& layer_extras) {
  const int width = sizes.width;
  std::vector<TensorSpec> tensors = {
      {std::string(kEmbeddingName), "model.embed_tokens.weight", {sizes.vocabulary, width}},
      {std::string(kRopeDivisorsName), "", {sizes.rope.channels / 2}, kOptional},
      {"output_norm.weight", "model.norm.weight", {width}},
      {"output.weight", "lm_head.weight", {sizes.vocabulary, width}, kOptional},  // Absent when tied.
  };
  std::vector<TensorSpec> each_layer = {
      {"attn_norm.weight", "input_layernorm.weight", {width}},
      {"attn_q.weight", "self_attn.q_proj.weight", {sizes.query_width(), width}, kRotary},
      {"attn_k.weight", "self_attn.k_proj.weight", {sizes.kv_width(), width}, kRotary},
      {"attn_v.weight", "self_attn.v_proj.weight", {sizes.kv_width(), width}},
      {"attn_output.weight", "self_attn.o_proj.weight", {width, sizes.query_width()}},
      {"ffn_norm.weight", "post_attention_layernorm.weight", {width}},
      {"ffn_gate.weight", "mlp.gate_proj.weight", {sizes.feed_forward_width, width}},
      {"ffn_up.weight", "mlp.up_proj.weight", {sizes.feed_forward_width, width}},
      {"ffn_down.weight", "mlp.down_proj.weight", {width, sizes.feed_forward_width}},
  };
  each_layer.insert(each_layer.end(), layer_extras.begin(), layer_extras.end());
  for (int layer = 0; layer < sizes.layers; ++layer) {
    for (const TensorSpec& spec : each_layer) {
      tensors.push_back({layer_prefix(layer) + spec.name,
                         fmt::format("model.layers.{}.{}", layer, spec.checkpoint_name), spec.shape,
                         spec.flags});
    }
  }
  return tensors;
}

std::vector<TensorSpec> attention_biases(const Hyperparameters& sizes, int flags) {
  return {
      {"attn_q.bias", "self_attn.q_proj.bias", {sizes.query_width()}, flags | kRotary},
      {"attn_k.bias", "self_attn.k_proj.bias", {sizes.kv_width()}, flags | kRotary},
      {"attn_v.bias", "self_attn.v_proj.bias", {sizes.kv_width()}, flags},
      {"attn_output.bias", "self_attn.o_proj.bias", {sizes.width}, kOptional},
  };
}

Program record_decoder(const Family& family, const Hyperparameters& sizes, const Weights& weights) {
  return Recorder(sizes, weights).record(make_rope(family, sizes.rope, weights));
}

}  // namespace ruddle
