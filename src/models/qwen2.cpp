// Qwen2 and Qwen2.5: Q, K and V always have biases.
#include "models/decoder.h"

namespace ruddle {
namespace {

constexpr std::string_view kDefaults =
    R"({"max_position_embeddings": 32768, "sliding_window": 4096, "max_window_layers": 28})";

std::vector<TensorSpec> tensors(const Hyperparameters& sizes) {
  return decoder_tensors(sizes, attention_biases(sizes, /*flags=*/0));
}

}  // namespace

Family qwen2_family() {
  return {.architecture = "qwen2",
          .model_types = {{"qwen2", kDefaults}},
          .pairing = Rope::Pairing::kHalves,
          .tensors = tensors,
          .record = record_decoder};
}

}  // namespace ruddle
