#include "models/experts.h"

#include <fmt/format.h>

namespace ruddle {

std::vector<TensorSpec> routed_expert_tensors(const Hyperparameters& sizes, const ExpertNames& names) {
  const int count = sizes.experts.count, hidden = sizes.experts.width, width = sizes.width;
  const auto each = [&](const std::string& matrix) {
    return fmt::format("{}.experts.{}.{}.weight", names.module, kExpertNumber, matrix);
  };
  // transformers 5 holds a layer's experts in two tensors, and can save them so.
  const auto fused_from = [&](int first_row) {
    return TensorSpec::Slice{"mlp.experts.gate_up_proj", {count, 2 * hidden, width}, first_row};
  };
  return {{"ffn_gate_inp.weight",
           names.module + ".gate.weight",
           {count, width},
           TensorSpec::kExact,
           TensorSpec::Slice{"mlp.gate.weight", {count, width}}},
          {"ffn_gate_exps.weight", each(names.gate), {count, hidden, width}, 0, fused_from(0)},
          {"ffn_up_exps.weight", each(names.up), {count, hidden, width}, 0, fused_from(hidden)},
          {"ffn_down_exps.weight",
           each(names.down),
           {count, width, hidden},
           0,
           TensorSpec::Slice{"mlp.experts.down_proj", {count, width, hidden}}}};
}

std::vector<TensorSpec> shared_expert_tensors(const Hyperparameters& sizes, const std::string& module) {
  const int hidden = sizes.experts.shared_width;
  if (hidden == 0) return {};
  return {{"ffn_gate_shexp.weight", module + ".gate_proj.weight", {hidden, sizes.width}},
          {"ffn_up_shexp.weight", module + ".up_proj.weight", {hidden, sizes.width}},
          {"ffn_down_shexp.weight", module + ".down_proj.weight", {sizes.width, hidden}}};
}

void record_experts(Recorder& recorder, int layer) {
  const std::string block = layer_prefix(layer);
  const BufferId normed = recorder.buffer("normed", recorder.sizes.width);
  const auto add_mixture = [&](const Route& route, const std::string& suffix) {
    recorder.add(route);
    recorder.add(Experts{.in = normed,
                         .choices = route.choices,
                         .count = route.router.rows,
                         .used = route.routing.used,
                         .gate = recorder.matrix(block + "ffn_gate" + suffix),
                         .up = recorder.matrix(block + "ffn_up" + suffix),
                         .down = recorder.matrix(block + "ffn_down" + suffix),
                         .out = recorder.residual()});
  };
  const Routing& routing = recorder.sizes.experts.routing;
  add_mixture({.in = recorder.residual(),
               .norm = recorder.norm(block + "ffn_norm"),
               .router = recorder.matrix(block + "ffn_gate_inp"),
               .bias = recorder.weights.find(block + "exp_probs_b.bias"),
               .routing = routing,
               .choices = recorder.buffer("choices", 2 * routing.used),
               .normed = normed},
              "_exps");

  // A shared expert behind a sigmoid is a mixture of one.
  if (const auto gate = recorder.weights.find(block + "ffn_gate_inp_shexp.weight")) {
    add_mixture({.in = normed,
                 .router = *gate,
                 .routing = {.score = Routing::Score::kSigmoid, .used = 1},
                 .choices = recorder.buffer("shared_choice", 2)},
                "_shexp");
  } else if (recorder.weights.find(block + "ffn_gate_shexp.weight")) {
    recorder.add_feed_forward(layer, "_shexp", normed, std::nullopt);
  }
}

}  // namespace ruddle
