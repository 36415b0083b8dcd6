// Qwen3's dense models: each head of Q and K is normed before it turns.
#include "models/decoder.h"

namespace ruddle {
namespace {

constexpr std::string_view kDefaults =
    R"({"head_dim": 128, "max_position_embeddings": 32768, "sliding_window": 4096, "max_window_layers": 28})";

std::vector<TensorSpec> tensors(const Hyperparameters& sizes) {
  std::vector<TensorSpec> extras = attention_biases(sizes, TensorSpec::kOptional);
  extras.push_back({"attn_q_norm.weight", "self_attn.q_norm.weight", {sizes.head_size}});
  extras.push_back({"attn_k_norm.weight", "self_attn.k_norm.weight", {sizes.head_size}});
  return decoder_tensors(sizes, extras);
}

}  // namespace

Family qwen3_family() {
  return {.architecture = "qwen3",
          .model_types = {{"qwen3", kDefaults}},
          .pairing = Rope::Pairing::kHalves,
          .tensors = tensors,
          .record = record_decoder};
}

}  // namespace ruddle
