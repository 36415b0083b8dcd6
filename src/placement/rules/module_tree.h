// A model as PyTorch would hold it, which is what rule files speak of.
#pragma once

#include <bitset>
#include <string>
#include <string_view>
#include <vector>

#include "models/model.h"

namespace ruddle {

struct Module {
  enum Kind {
    kRoot,
    kDecoder,  // "model"
    kEmbedding,
    kLayerList,
    kLayer,
    kAttention,
    kDeltaNet,
    kRope,
    kNorm,
    kLinear,
    kFeedForward,  // Dense, or a shared expert.
    kActivation,
    kMixture,
    kRouter,
    kExpertList,
    kExpert,
    kKindCount,
  };
  using Kinds = std::bitset<kKindCount>;

  std::string name;  // "model.layers.3.mlp.gate". The root's is empty.
  Kind kind = kRoot;
  int layer = kInputLayer;  // That too for all modules outside the layers.
  // Its own, not its children's. A layer's experts all have the same, as GGUF stacks them in one tensor.
  std::vector<const Weight*> weights;
  std::vector<Module> children;
};

// It points into the model's Program. A table that embedding and output share belongs to lm_head, which
// reads all of it for every token.
Module module_tree(const Model& model);

// Which of this model's modules are instances of a Python class. Only the last part of its path counts.
Module::Kinds kinds_of_class(std::string_view class_path, const Model& model);

}  // namespace ruddle
