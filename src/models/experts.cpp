#include "models/experts.h"

#include <fmt/format.h>

namespace ruddle {
namespace {

// The feed-forward that every token takes besides the routed ones, if the model has one.
TensorSpecs shared_expert_tensors(const Hyperparameters& sizes, const std::string& module) {
  const int hidden = sizes.experts.shared_width;
  if (hidden == 0) return {};
  return {{"ffn_gate_shexp.weight", module + ".gate_proj.weight", {hidden, sizes.width}},
          {"ffn_up_shexp.weight", module + ".up_proj.weight", {hidden, sizes.width}},
          {"ffn_down_shexp.weight", module + ".down_proj.weight", {sizes.width, hidden}}};
}

}  // namespace

TensorSpecs routed_expert_tensors(const Hyperparameters& sizes, const ExpertNames& names) {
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

TensorSpecs gated_mixture_tensors(const Hyperparameters& sizes) {
  TensorSpecs tensors =
      joined(routed_expert_tensors(sizes), shared_expert_tensors(sizes, "mlp.shared_expert"));
  tensors.push_back(
      {"ffn_gate_inp_shexp.weight", "mlp.shared_expert_gate.weight", {1, sizes.width}, TensorSpec::kExact});
  return tensors;
}

TensorSpecs biased_mixture_tensors(const Hyperparameters& sizes) {
  TensorSpecs tensors =
      joined(routed_expert_tensors(sizes), shared_expert_tensors(sizes, "mlp.shared_experts"));
  tensors.push_back(
      {"exp_probs_b.bias", "mlp.gate.e_score_correction_bias", {sizes.experts.count}, TensorSpec::kOptional});
  return tensors;
}

Route route_of(Recorder& recorder, std::optional<RmsNorm> norm) {
  const Routing& routing = recorder.sizes.experts.routing;
  return {.in = recorder.input(),
          .norm = std::move(norm),
          .router = recorder.matrix("ffn_gate_inp"),
          .bias = recorder.find("exp_probs_b.bias"),
          .routing = routing,
          .choices = recorder.buffer("choices", 2 * routing.used),
          .logit_bias = recorder.find("ffn_gate_inp.bias"),
          .expert_scales = recorder.find("ffn_down_exps.scale")};
}

void record_chosen_experts(Recorder& recorder, const Route& route, const std::string& suffix, BufferId in,
                           BufferId out) {
  Experts experts{.in = in,
                  .choices = route.choices,
                  .count = route.router.rows,
                  .used = route.routing.used,
                  .gate = recorder.matrix("ffn_gate" + suffix),
                  .up = recorder.matrix("ffn_up" + suffix),
                  .down = recorder.matrix("ffn_down" + suffix),
                  .out = out,
                  .gating = recorder.gating};
  const auto bias = [&](const char* matrix) { return recorder.find(matrix + suffix + ".bias"); };
  if (bias("ffn_gate")) experts.biases = {*bias("ffn_gate"), *bias("ffn_up"), *bias("ffn_down")};
  recorder.add(std::move(experts));
}

void record_experts(Recorder& recorder, std::optional<RmsNorm> norm) {
  const BufferId normed = recorder.buffer("normed", recorder.sizes.width);
  Route route = route_of(recorder, std::move(norm));
  route.normed = normed;
  recorder.add(route);
  record_chosen_experts(recorder, route, "_exps", normed, recorder.residual());

  // A shared expert behind a sigmoid is a mixture of one.
  if (const auto gate = recorder.find("ffn_gate_inp_shexp.weight")) {
    route = {.in = normed,
             .router = *gate,
             .routing = {.score = Routing::Score::kSigmoid, .used = 1},
             .choices = recorder.buffer("shared_choice", 2)};
    recorder.add(route);
    record_chosen_experts(recorder, route, "_shexp", normed, recorder.residual());
  } else if (recorder.find("ffn_gate_shexp.weight")) {
    recorder.add_to_residual(recorder.add_gated("_shexp", normed, std::nullopt), "ffn_down_shexp");
  }
}

}  // namespace ruddle
