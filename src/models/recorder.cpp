#include "models/recorder.h"

#include <algorithm>

#include "base/error.h"

namespace ruddle {

std::string layer_prefix(int layer) { return fmt::format("blk.{}.", layer); }

BufferId Recorder::buffer(const std::string& name, int width) {
  const auto found = std::ranges::find(program.buffers, name, &Buffer::name);
  if (found == program.buffers.end()) return program.add_buffer(name, width);
  RUDDLE_INVARIANT(found->width == width);
  return static_cast<BufferId>(found - program.buffers.begin());
}

std::optional<RmsNorm> Recorder::norm(const std::string& name) const {
  const auto weight = weights.find(name + ".weight");
  return weight ? std::optional(RmsNorm{*weight, sizes.norm_epsilon}) : std::nullopt;
}

Project::Segment Recorder::linear(const std::string& name) const {
  return {matrix(name), weights.find(name + ".bias")};
}

void Recorder::add_to_residual(BufferId in, const std::string& name) {
  add(Project{.in = in, .segments = {linear(name)}, .out = residual(), .add_to_out = true});
}

void Recorder::add_feed_forward(int layer, const std::string& suffix, BufferId in,
                                std::optional<RmsNorm> input_norm) {
  const std::string block = layer_prefix(layer);
  const Weight& gate = matrix(block + "ffn_gate" + suffix);
  const BufferId hidden = buffer("hidden" + suffix, gate.rows);
  add(GatedProject{.in = in,
                   .norm = std::move(input_norm),
                   .gate = gate,
                   .up = matrix(block + "ffn_up" + suffix),
                   .out = hidden});
  add_to_residual(hidden, block + "ffn_down" + suffix);
}

}  // namespace ruddle
