// Llama 2 and 3, and the models that share their layout: Mistral, TinyLlama, SmolLM2.
#include "models/decoder.h"

namespace ruddle {
namespace {

constexpr std::string_view kLlamaDefaults = R"({"max_position_embeddings": 2048})";
constexpr std::string_view kMistralDefaults = R"({"max_position_embeddings": 131072, "num_key_value_heads": 8,
    "use_sliding_window": true, "sliding_window": 4096})";

std::vector<TensorSpec> tensors(const Hyperparameters& sizes) {
  return decoder_tensors(sizes, attention_biases(sizes, TensorSpec::kOptional));
}

}  // namespace

Family llama_family() {
  return {.architecture = "llama",
          .model_types = {{"llama", kLlamaDefaults}, {"mistral", kMistralDefaults}},
          .pairing = Rope::Pairing::kAdjacent,
          .tensors = tensors,
          .record = record_decoder};
}

}  // namespace ruddle
