// What a family of models tells the loader and the converter.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "models/hyperparameters.h"
#include "ops/program.h"

namespace ruddle {

// Every family's, as its rows give the size of the vocabulary before any other tensor can be described.
inline constexpr std::string_view kEmbeddingName = "token_embd.weight";
inline constexpr std::string_view kRopeDivisorsName = "rope_freqs.weight";
// Stands for an expert's number in a checkpoint_name.
inline constexpr std::string_view kExpertNumber = "*";

struct TensorSpec {
  enum Flags {
    kOptional = 1,
    kRotary = 2,  // Holds heads that rope turns, so conversion puts it in the family's pairing.
    kExact = 4,   // A matrix that is kept in F32.
  };

  // A checkpoint's tensor with an equal run of rows for each matrix of the spec, which starts at `first_row`
  // of its run.
  struct Slice {
    std::string name;
    std::vector<int> shape;
    int first_row = 0;
    bool transposed = false;
  };

  std::string name;             // In GGUF.
  std::string checkpoint_name;  // In Hugging Face's files. Empty for a tensor that conversion computes.
  std::vector<int> shape;       // {length}, {rows, columns} or {matrices, rows, columns}.
  int flags = 0;
  std::optional<Slice> slice;  // The source, if the checkpoint has a tensor of its name.
};

// A value of config.json's model_type.
struct ModelType {
  std::string_view name;
  std::string_view config_defaults = "{}";  // JSON: what transformers assumes for keys that are left out.
  // Which layers a sliding window applies to, in a config without layer_types.
  enum class Sliding { kFromMaxWindowLayers, kEvenBelowMaxWindowLayers, kAll };
  Sliding sliding = Sliding::kFromMaxWindowLayers;
};

class Weights;

struct Family {
  enum Traits {
    kExperts = 1,
    kNormalizedChoices = 2,  // Where the file doesn't say, the chosen experts' weights add up to 1.
    kSharedExpert = 4,       // It has one even where the file gives no width.
    kLatentAttention = 8,
  };

  std::string_view architecture;  // GGUF's general.architecture.
  std::vector<ModelType> model_types;
  Rope::Pairing pairing;  // In GGUF. Hugging Face's files pair halves wherever kRotary is set.
  int traits = 0;
  std::vector<TensorSpec> (*tensors)(const Hyperparameters& sizes);
  Program (*record)(const Family& family, const Hyperparameters& sizes, Weights& weights);

  bool has(Traits trait) const { return (traits & trait) != 0; }
};

struct ModelTypeMatch {
  const Family& family;
  const ModelType& type;
};

// Both fail, listing what Ruddle runs, on a name that no family has.
const Family& family_of_architecture(std::string_view architecture);
ModelTypeMatch find_model_type(std::string_view model_type);

}  // namespace ruddle
