#include "cli/placement_flags.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/units.h"
#include "placement/rules/rule_file.h"
#include "placement/rules/tensor_overrides.h"

namespace ruddle::cli {
namespace {

// "3,1", or "3/1" as llama-bench spells it.
std::vector<double> parse_shares(std::string_view text) {
  std::string list(text);
  std::ranges::replace(list, '/', ',');
  std::vector<double> shares;
  for (const std::string& item : split_list(list)) {
    float share = 0;
    parse_value(item, share);
    if (!std::isfinite(share) || share < 0) fail("the share {} is out of range; use 0 or more", item);
    shares.push_back(share);
  }
  if (std::ranges::max(shares) == 0) fail("all the shares are 0; give one of the GPUs some layers");
  return shares;
}

uint64_t parse_cache_size(std::string_view text) {
  if (text == "auto") return std::numeric_limits<uint64_t>::max();
  return text == "off" || text == "0" ? 0 : parse_bytes(text);
}

float parse_margin(std::string_view text) {
  float margin = 0;
  parse_value(text, margin);
  if (!(margin >= 0)) fail("{} is out of range; use 0 or more", text);
  return margin;
}

}  // namespace

void PlacementFlags::add_to(CommandLine& line, PlanOptions& plan, HostingPolicy& hosting) {
  line.add("-ts,--tensor-split", plan.tensor_split, parse_shares,
           "Each GPU's share of the layers, such as 3,1");
  line.add_handler(
          "-cmoe,--cpu-moe",
          [&plan](std::string_view) { plan.cpu_moe_layers = std::numeric_limits<int>::max(); },
          "Keep all experts in RAM")
      .takes_value = false;
  line.add("-ncmoe,--n-cpu-moe", plan.cpu_moe_layers, IntWithin{0},
           "Keep the experts of the first N layers in RAM");
  line.add_repeated("-ot,--override-tensor", overrides, "Place tensors by name, such as exps=CPU");
  line.add("--rules,--optimize_config_path", rule_file,
           "Place modules by a rule file in ktransformers' format");
  line.add("--expert-cache", plan.expert_cache_bytes, parse_cache_size,
           "GPU memory for experts that are in RAM: auto (all that is spare), off, or at most a size");
  line.add("--expert-swap-margin", hosting.swap_margin, parse_margin,
           "The lead, in standard deviations, by which an expert enters that cache (default 2)");
  line.add("--stream-experts", hosting.streamed_rows, IntWithin{0},
           "Send experts to the GPU for steps of N tokens or more; 0 is never. Measured by default.");
}

HandPlacement PlacementFlags::read(const Model& model, const PlanOptions& plan) const {
  HandPlacement hand = rule_file.empty() ? HandPlacement() : place_by_rules(rule_file, model);
  for (const Op& op : model.program().ops) {
    if (op.layer >= plan.cpu_moe_layers.value_or(0) || !has_routed_experts(op)) continue;
    for (const Weight* weight : weights_of(op)) hand.tensors.erase(weight->name);
  }
  for (auto& [name, place] : place_by_overrides(overrides, model.program()).tensors)
    hand.tensors[name] = std::move(place);
  return hand;
}

}  // namespace ruddle::cli
