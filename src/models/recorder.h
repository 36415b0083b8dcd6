// A Program in the making, with what every part of a decoder layer needs.
#pragma once

#include <optional>
#include <string>

#include "models/weights.h"

namespace ruddle {

std::string layer_prefix(int layer);  // "blk.N."

struct Recorder {
  const Hyperparameters& sizes;
  Weights& weights;
  Program program;
  int current_layer = kInputLayer;

  void add(decltype(Op::kind) op) { program.ops.push_back({std::move(op), current_layer}); }

  // All layers share the buffer of a name.
  BufferId buffer(const std::string& name, int width);
  BufferId residual() { return buffer("residual", sizes.width); }

  // These take a tensor's name without ".weight" or ".bias".
  std::optional<RmsNorm> norm(const std::string& name) const;
  Project::Segment linear(const std::string& name) const;
  const Weight& matrix(const std::string& name) const { return weights.get(name + ".weight"); }

  // residual += the matrix times `in`
  void add_to_residual(BufferId in, const std::string& name);
  // residual += down * (silu(gate * norm(in)) * (up * norm(in))), with tensors such as blk.N.ffn_gateSUFFIX.
  void add_feed_forward(int layer, const std::string& suffix, BufferId in, std::optional<RmsNorm> input_norm);
};

}  // namespace ruddle
