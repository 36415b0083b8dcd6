// What a family of models tells the loader and the converter.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "models/hyperparameters.h"
#include "ops/program.h"

namespace ruddle {

// Every family's, as its rows give the size of the vocabulary before any other tensor can be described.
inline constexpr std::string_view kEmbeddingName = "token_embd.weight";
inline constexpr std::string_view kRopeDivisorsName = "rope_freqs.weight";

struct TensorSpec {
  enum Flags {
    kOptional = 1,
    kRotary = 2,  // Holds heads that rope turns, so conversion puts it in the family's pairing.
  };

  std::string name;             // In GGUF.
  std::string checkpoint_name;  // In Hugging Face's files. Empty for a tensor that conversion computes.
  std::vector<int> shape;       // {rows, columns} or {length}.
  int flags = 0;
};

// A value of config.json's model_type.
struct ModelType {
  std::string_view name;
  std::string_view config_defaults = "{}";  // JSON: what transformers assumes for keys that are left out.
};

class Weights;

struct Family {
  std::string_view architecture;  // GGUF's general.architecture.
  std::vector<ModelType> model_types;
  Rope::Pairing pairing;  // In GGUF. Hugging Face's files pair halves.
  std::vector<TensorSpec> (*tensors)(const Hyperparameters& sizes);
  Program (*record)(const Family& family, const Hyperparameters& sizes, const Weights& weights);
};

struct ModelTypeMatch {
  const Family& family;
  const ModelType& type;
};

// Both fail, listing what Ruddle runs, on a name that no family has.
const Family& family_of_architecture(std::string_view architecture);
ModelTypeMatch find_model_type(std::string_view model_type);

}  // namespace ruddle
