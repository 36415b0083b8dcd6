#include <nlohmann/json.hpp>

#include "base/units.h"
#include "cli/commands.h"
#include "cli/model_flags.h"

namespace ruddle::cli {
namespace {

void print_json(const Model& model, const Plan& plan) {
  nlohmann::ordered_json devices;
  for (const auto& [device, budget_bytes, footprint] : plan.devices) {
    devices.push_back({{"id", device.id},
                       {"name", device.name},
                       {"target", device.target},
                       {"budget_bytes", budget_bytes},
                       {"weights_bytes", footprint.weights_bytes},
                       {"cache_bytes", footprint.cache_bytes},
                       {"scratch_bytes", footprint.scratch_bytes}});
  }
  nlohmann::ordered_json tensors;
  for (const Op& op : model.program().ops) {
    for (const Weight* weight : weights_of(op)) tensors[weight->name] = plan.devices[op.device].device.id;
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
                                       {"notes", plan.notes},
                                       {"devices", devices},
                                       {"tensors", tensors}};
  fmt::print("{}\n", json.dump(2, ' ', false, nlohmann::ordered_json::error_handler_t::replace));
}

void print_table(const Model& model, const Plan& plan) {
  fmt::print("{}: {}, {} layers\n", printable(model.info().name), model.info().description,
             model.info().layers);
  const int exact_tokens = plan.limits.exact_pages * kPageTokens;
  fmt::print("context {}, {} cache{}, micro-batch {}\n\n", plan.context, plan.cache_types.name(),
             exact_tokens > 0 ? fmt::format(" with room for {} tokens at f16", exact_tokens) : "",
             plan.limits.rows);
  constexpr std::string_view kRow = "{:>10}  {:>10}  {:>10}  {:>10}  {:>10}  {}\n";
  fmt::print(kRow, "weights", "cache", "scratch", "total", "budget", "device");
  for (const auto& [device, budget_bytes, footprint] : plan.devices) {
    fmt::print(kRow, format_bytes(footprint.weights_bytes), format_bytes(footprint.cache_bytes),
               format_bytes(footprint.scratch_bytes), format_bytes(footprint.total()),
               format_bytes(budget_bytes), describe(device));
  }
}

}  // namespace

void plan_command(CommandLine& line) {
  ModelFlags flags;
  std::unique_ptr<Device> device;
  bool as_json = false;
  flags.add_to(line);
  line.add("--assume", device, assume_device, "Plan for a card that isn't here, such as gfx1100:24G");
  line.add("--json", as_json, "Print JSON, with each tensor's device");
  line.parse();
  if (device && (flags.device.device != "auto" || flags.device.gpu_layers == 0)) {
    fail_usage("--assume names the device itself; drop --device and -ngl 0");
  }

  flags.file.mapping = {};  // Reading or locking the weights would be for nothing.
  flags.device.self_test = false;
  Model model = flags.open_model(Model::Use::kPlanning);
  if (device) {
    check_gpu_layers(flags.device.gpu_layers, model.info().layers);
  } else {
    device = open_device(flags.device, model.info().layers);
  }
  const Plan plan = flags.plan_for(model, *device);
  as_json ? print_json(model, plan) : print_table(model, plan);
}

}  // namespace ruddle::cli
