// Llama 2 and 3, and the models that share their layout: Mistral, TinyLlama, SmolLM2.
#include "models/decoder.h"

namespace ruddle {
namespace {

std::vector<TensorSpec> tensors(const Hyperparameters& sizes) {
  return decoder_tensors(sizes, attention_biases(sizes, TensorSpec::kOptional));
}

}  // namespace

Family llama_family() {
  return {.architecture = "llama",
          .model_types = {"llama", "mistral"},
          .pairing = Rope::Pairing::kAdjacent,
          .tensors = tensors,
          .record = record_decoder};
}

}  // namespace ruddle
