// config.json, in old and new spellings.
#pragma once

#include <optional>

#include "formats/json_value.h"
#include "formats/metadata.h"
#include "models/family.h"

namespace ruddle {

// The weights that share a scale.
struct Fp8Block {
  int rows = 0;
  int columns = 0;
};

struct ModelConfig {
  JsonValue json;
  const Family* family = nullptr;
  Metadata metadata;  // general.architecture and the keys under its name.
  bool tied_embeddings = false;
  std::optional<Llama3Scaling> llama3_scaling;
  std::optional<Fp8Block> fp8_block;
  int64_t prediction_layers = 0;  // So many may follow the model's own layers.
};

// Fails on a model that Ruddle would not run as transformers does. Needs no other file of the folder.
ModelConfig read_model_config(const Path& folder);
ModelConfig parse_model_config(const JsonValue& json);

}  // namespace ruddle
