// Qwen3's dense models: each head of Q and K is normed before it turns.
#include "models/decoder.h"

namespace ruddle {
namespace {

std::vector<TensorSpec> tensors(const Hyperparameters& sizes) {
  std::vector<TensorSpec> extras = attention_biases(sizes, TensorSpec::kOptional);
  extras.push_back({"attn_q_norm.weight", "self_attn.q_norm.weight", {sizes.head_size}});
  extras.push_back({"attn_k_norm.weight", "self_attn.k_norm.weight", {sizes.head_size}});
  return decoder_tensors(sizes, extras);
}

}  // namespace

Family qwen3_family() {
  return {.architecture = "qwen3",
          .model_types = {"qwen3"},
          .pairing = Rope::Pairing::kHalves,
          .tensors = tensors,
          .record = record_decoder};
}

}  // namespace ruddle
