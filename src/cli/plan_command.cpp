#include <nlohmann/json.hpp>

#include "base/units.h"
#include "cli/commands.h"
#include "cli/json_output.h"
#include "cli/model_flags.h"
#include "placement/device_group.h"
#include "placement/long_rope.h"
#include "placement/plan_summary.h"
#include "placement/source_tensor.h"

namespace ruddle::cli {
namespace {

// An expert cache holds weights too.
uint64_t all_weights(const Footprint& footprint) {
  return footprint.weights_bytes + footprint.expert_cache_bytes;
}

nlohmann::ordered_json json_of(const DraftModel& draft) {
  nlohmann::ordered_json bytes;
  for (const Plan::DeviceShare& share : draft.plan.devices) {
    if (share.footprint.total() > 0) bytes[share.device.id] = share.footprint.total();
  }
  return {{"context", draft.plan.context}, {"cache_type", draft.plan.cache_types.name()}, {"bytes", bytes}};
}

void print_json(const Model& model, const Plan& plan, const DraftModel* draft) {
  const PlacementSummary summary(model.program(), plan);
  nlohmann::ordered_json devices;
  for (size_t i = 0; i < plan.devices.size(); ++i) {
    const auto& [device, budget_bytes, footprint] = plan.devices[i];
    if (footprint.total() == 0) continue;
    devices.push_back({{"id", device.id},
                       {"name", device.name},
                       {"target", device.target},
                       {"layers", summary.layers[i]},
                       {"budget_bytes", budget_bytes},
                       {"weights_bytes", all_weights(footprint)},
                       {"expert_cache_bytes", footprint.expert_cache_bytes},
                       {"cache_bytes", footprint.cache_bytes},
                       {"scratch_bytes", footprint.scratch_bytes}});
  }
  nlohmann::ordered_json tensors;
  for (size_t op = 0; op < plan.ops.size(); ++op) {
    for (const Weight* weight : weights_of(model.program().ops[op]))
      tensors[std::string(source_tensor_name(*weight))] = plan.holder_of(op).id;
  }
  std::vector<std::string_view> key_types;
  key_types.reserve(plan.cache_layers.size());
  for (const CacheLayer& layer : plan.cache_layers) key_types.push_back(cache_format(layer.key_type).name);
  const nlohmann::ordered_json json = {{"model", model.info().description},
                                       {"context", plan.context},
                                       {"micro_batch", plan.limits.rows},
                                       {"cache_type_k", cache_format(plan.cache_types.key).name},
                                       {"cache_type_v", cache_format(plan.cache_types.value).name},
                                       {"layer_key_types", key_types},
                                       {"exact_pages", plan.limits.exact_pages},
                                       {"window_pages", plan.limits.window_pages},
                                       {"states", plan.limits.states},
                                       {"checkpoint_bytes", plan.checkpoint_bytes},
                                       {"hosted_layers", summary.hosted_layers},
                                       {"hosted_experts", summary.hosted_experts},
                                       {"cached_experts", summary.cached_experts},
                                       {"notes", plan.notes},
                                       {"devices", devices},
                                       {"draft_model", draft != nullptr ? json_of(*draft) : nullptr},
                                       {"tensors", tensors}};
  print_indented(json);
}

void print_table(const Model& model, const Plan& plan) {
  fmt::print("{}: {}, {} layers\n", printable(model.info().name), model.info().description,
             model.info().layers);
  const int exact_tokens = plan.limits.exact_pages * kPageTokens;
  fmt::print("context {}, {} cache{}, micro-batch {}\n", plan.context, plan.cache_types.name(),
             exact_tokens > 0 ? fmt::format(" with room for {} tokens at f16", exact_tokens) : "",
             plan.limits.rows);
  if (plan.limits.window_pages > 0)
    fmt::print("sliding layers have room for {} tokens\n", plan.limits.window_pages * kPageTokens);
  uint64_t state_bytes = 0;
  for (const StateLayer& layer : model.program().state_layers) state_bytes += layer.bytes();
  if (state_bytes > 0)
    fmt::print("the cache includes {} of recurrent state\n", format_bytes(state_bytes * plan.limits.states));
  for (const Rope& rope : model.program().ropes) {
    if (rope.long_frequencies.empty()) continue;
    fmt::print("LongRoPE takes its {} factors; the short ones are for a context of up to {}\n",
               takes_long_factors(rope, plan.context) ? "long" : "short", rope.short_context);
  }
  if (plan.checkpoint_bytes > 0)
    fmt::print("checkpoints for reusing prompts take up to {} of RAM more\n",
               format_bytes(plan.checkpoint_bytes));
  const PlacementSummary summary(model.program(), plan);
  if (plan.hosts_experts()) fmt::print("{}\n", summary.describe_experts());
  constexpr std::string_view kRow = "{:>7}  {:>10}  {:>12}  {:>10}  {:>10}  {:>10}  {:>10}  {}\n";
  fmt::print("\n");
  fmt::print(kRow, "layers", "weights", "expert cache", "KV cache", "scratch", "total", "budget", "device");
  for (size_t i = 0; i < plan.devices.size(); ++i) {
    const auto& [device, budget_bytes, footprint] = plan.devices[i];
    if (footprint.total() == 0) continue;
    fmt::print(kRow, format_ranges(summary.layers[i]), format_bytes(footprint.weights_bytes),
               format_bytes(footprint.expert_cache_bytes), format_bytes(footprint.cache_bytes),
               format_bytes(footprint.scratch_bytes), format_bytes(footprint.total()),
               format_bytes(budget_bytes), describe(device));
  }
}

}  // namespace

void plan_command(CommandLine& line) {
  ModelFlags flags;
  std::vector<std::shared_ptr<Device>> assumed;
  bool as_json = false;
  flags.add_to(line);
  flags.speculation.add_to(line);
  line.add("--assume", assumed, assume_cards,
           "Plan for cards that aren't here, such as gfx1100:24G,gfx1201:16G");
  line.add("--assume-ram", flags.plan.ram_bytes, parse_bytes, "Plan for this much RAM, such as 512G");
  line.add("--json", as_json, "Print JSON, with each tensor's device");
  line.parse();
  flags.speculation.settle();
  if (!assumed.empty() && (flags.device.device != "auto" || flags.device.gpu_layers == 0)) {
    fail_usage("--assume names the device itself; drop --device and -ngl 0");
  }

  flags.device.self_test = false;
  Model model = flags.open_model(Model::Use::kPlanning);
  const std::unique_ptr<Device> device =
      assumed.empty()
          ? flags.open_device_for(model)
          : std::make_unique<DeviceGroup>(std::move(assumed), CpuOptions{.threads = flags.device.threads});
  const auto [plan, draft] = flags.plans_for(model, *device);
  as_json ? print_json(model, plan, draft.get()) : print_table(model, plan);
  if (draft && !as_json) fmt::print("\n{}\n", flags.draft_planner->describe(draft->plan));
}

}  // namespace ruddle::cli
