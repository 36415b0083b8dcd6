// Qwen2 and Qwen2.5: Q, K and V always have biases.
#include "models/decoder.h"

namespace ruddle {
namespace {

std::vector<TensorSpec> tensors(const Hyperparameters& sizes) {
  return decoder_tensors(sizes, attention_biases(sizes, /*flags=*/0));
}

}  // namespace

Family qwen2_family() {
  return {.architecture = "qwen2",
          .model_types = {"qwen2"},
          .pairing = Rope::Pairing::kHalves,
          .tensors = tensors,
          .record = record_decoder};
}

}  // namespace ruddle
