#include "models/decoder.h"

#include <cmath>

#include "base/error.h"
#include "models/experts.h"
#include "models/latent_attention.h"

namespace ruddle {
namespace {

using enum TensorSpec::Flags;

Rope make_rope(const Family& family, const Hyperparameters& sizes, const Weights& weights) {
  std::vector<float> divisors;
  if (const auto stored = weights.find(kRopeDivisorsName)) divisors = stored->to_floats();
  for (const float divisor : divisors) {
    if (!(divisor > 1e-6F))
      fail("tensor {} holds {}; download or convert it again", kRopeDivisorsName, divisor);
  }
  return {family.pairing, rope_frequencies(sizes.rope, divisors), static_cast<float>(sizes.rope.magnitude),
          sizes.latent ? sizes.latent->rank : 0};
}

void record_attention(Recorder& recorder, int layer) {
  const Hyperparameters& sizes = recorder.sizes;
  const std::string block = layer_prefix(layer);
  const BufferId qkv = recorder.buffer("qkv", sizes.query_width() + 2 * sizes.kv_width());
  const BufferId attended = recorder.buffer("attended", sizes.query_width());
  recorder.program.cache_layers.push_back({sizes.kv_heads, sizes.head_size});
  recorder.add(Project{.in = recorder.residual(),
                       .norm = recorder.norm(block + "attn_norm"),
                       .segments = {recorder.linear(block + "attn_q"), recorder.linear(block + "attn_k"),
                                    recorder.linear(block + "attn_v")},
                       .out = qkv});
  recorder.add(RopeStore{.qkv = qkv,
                         .heads = sizes.heads,
                         .cache_layer = layer,
                         .query_norm = recorder.norm(block + "attn_q_norm"),
                         .key_norm = recorder.norm(block + "attn_k_norm")});
  recorder.add(Attention{.query = qkv,
                         .heads = sizes.heads,
                         .cache_layer = layer,
                         .scale = 1 / std::sqrt(static_cast<float>(sizes.head_size)),
                         .window = sizes.windows[layer],
                         .out = attended});
  recorder.add_to_residual(attended, block + "attn_output");
}

void record_output(Recorder& recorder) {
  const Hyperparameters& sizes = recorder.sizes;
  const BufferId selected = recorder.program.add_buffer("selected", sizes.width, Buffer::Rows::kOutputs);
  const BufferId logits = recorder.program.add_buffer("logits", sizes.vocabulary, Buffer::Rows::kOutputs);
  const Weight table = recorder.weights.find("output.weight").value_or(recorder.weights.get(kEmbeddingName));
  recorder.add(SelectOutputs{.in = recorder.residual(), .out = selected});
  recorder.add(
      Project{.in = selected, .norm = recorder.norm("output_norm"), .segments = {{table}}, .out = logits});
  recorder.add(Sample{.logits = logits, .choices = sizes.vocabulary});
}

std::vector<TensorSpec> attention_tensors(const Hyperparameters& sizes) {
  const int width = sizes.width;
  return {{"attn_q.weight", "self_attn.q_proj.weight", {sizes.query_width(), width}, kRotary},
          {"attn_k.weight", "self_attn.k_proj.weight", {sizes.kv_width(), width}, kRotary},
          {"attn_v.weight", "self_attn.v_proj.weight", {sizes.kv_width(), width}},
          {"attn_output.weight", "self_attn.o_proj.weight", {width, sizes.query_width()}}};
}

std::vector<TensorSpec> feed_forward_tensors(const Hyperparameters& sizes) {
  return {{"ffn_gate.weight", "mlp.gate_proj.weight", {sizes.feed_forward_width, sizes.width}},
          {"ffn_up.weight", "mlp.up_proj.weight", {sizes.feed_forward_width, sizes.width}},
          {"ffn_down.weight", "mlp.down_proj.weight", {sizes.width, sizes.feed_forward_width}}};
}

}  // namespace

std::vector<TensorSpec> decoder_tensors(const Hyperparameters& sizes,
                                        const std::vector<TensorSpec>& layer_extras,
                                        const std::vector<TensorSpec>& mixture) {
  const int width = sizes.width;
  std::vector<TensorSpec> tensors = {
      {std::string(kEmbeddingName), "model.embed_tokens.weight", {sizes.vocabulary, width}},
      {std::string(kRopeDivisorsName), "", {sizes.rope.channels / 2}, kOptional},
      {"output_norm.weight", "model.norm.weight", {width}},
      {"output.weight", "lm_head.weight", {sizes.vocabulary, width}, kOptional},  // Absent when tied.
  };
  for (int layer = 0; layer < sizes.layers; ++layer) {
    const std::string module = fmt::format("model.layers.{}.", layer);
    const auto add = [&](std::vector<TensorSpec> specs) {
      for (TensorSpec& spec : specs) {
        spec.name.insert(0, layer_prefix(layer));
        spec.checkpoint_name.insert(0, module);
        if (spec.slice) spec.slice->name.insert(0, module);
        tensors.push_back(std::move(spec));
      }
    };
    add({{"attn_norm.weight", "input_layernorm.weight", {width}}});
    add(sizes.latent ? latent_attention_tensors(sizes) : attention_tensors(sizes));
    add({{"ffn_norm.weight", "post_attention_layernorm.weight", {width}}});
    add(sizes.has_experts(layer) ? mixture : feed_forward_tensors(sizes));
    add(layer_extras);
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

std::vector<TensorSpec> joined(std::vector<TensorSpec> first, const std::vector<TensorSpec>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Program record_decoder(const Family& family, const Hyperparameters& sizes, Weights& weights) {
  Recorder recorder{sizes, weights};
  recorder.program.ropes.push_back(make_rope(family, sizes, weights));
  recorder.add(Embed{.table = weights.get(kEmbeddingName), .out = recorder.residual()});
  for (int layer = 0; layer < sizes.layers; ++layer) {
    recorder.current_layer = layer;
    (sizes.latent ? record_latent_attention : record_attention)(recorder, layer);
    if (sizes.has_experts(layer)) {
      record_experts(recorder, layer);
    } else {
      recorder.add_feed_forward(layer, "", recorder.residual(),
                                recorder.norm(layer_prefix(layer) + "ffn_norm"));
    }
  }
  recorder.current_layer = sizes.layers;
  record_output(recorder);
  return std::move(recorder.program);
}

}  // namespace ruddle
