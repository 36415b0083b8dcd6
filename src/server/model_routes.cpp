// The list of models, and llama-server's routes that load and unload them.
#include <ctime>
#include <nlohmann/json.hpp>

#include "base/percent_encoding.h"
#include "server/routes.h"

namespace ruddle::server {
namespace {

const int64_t kStartTime = std::time(nullptr);

// A failure is llama-server's "unloaded" with a mark.
Json describe_state(const ModelStatus& model) {
  if (model.state == ModelState::kFailed)
    return {{"value", "unloaded"}, {"failed", true}, {"error", model.failure}};
  if (model.state == ModelState::kUnloaded) return {{"value", "unloaded"}};
  return {{"value", model.state == ModelState::kLoaded ? "loaded" : "loading"}};
}

Json describe_memory(const Plan& plan) {
  Json::array_t devices;
  for (const auto& [device, budget_bytes, footprint] : plan.devices) {
    devices.push_back({{"id", device.id},
                       {"name", device.name},
                       {"gpu", device.is_gpu()},
                       {"memory_bytes", device.memory_bytes},
                       {"budget_bytes", budget_bytes},
                       {"weights_bytes", footprint.weights_bytes},
                       {"cache_bytes", footprint.cache_bytes},
                       {"scratch_bytes", footprint.scratch_bytes},
                       {"expert_cache_bytes", footprint.expert_cache_bytes}});
  }
  return {{"context", plan.context},
          {"cache_type_k", cache_format(plan.cache_types.key).name},
          {"cache_type_v", cache_format(plan.cache_types.value).name},
          {"devices", std::move(devices)}};
}

Json describe(const ModelStatus& model) {
  const ModelDetails& details = model.details;
  const Json text_only = Json::array({"text"});
  Json json = {{"id", model.name},
               {"object", "model"},
               {"created", kStartTime},
               {"owned_by", "ruddle"},
               {"kind", details.embeds ? "embedding" : "chat"},
               {"status", describe_state(model)},
               {"architecture", {{"input_modalities", text_only}, {"output_modalities", text_only}}},
               {"meta",
                {{"n_vocab", details.vocabulary_size},
                 {"n_ctx_train", details.trained_context},
                 {"n_params", details.parameters},
                 {"size", details.weights_bytes}}}};
  if (model.plan) {
    json["meta"]["n_ctx"] = model.plan->context;
    json["memory"] = describe_memory(*model.plan);
  }
  return json;
}

// Clients take a listed model for one that works, so a failed device gives an error here too.
void list_models(Exchange& exchange, ServedModels& models) {
  models.check_health();
  Json::array_t list;
  for (const ModelStatus& model : models.list()) list.push_back(describe(model));
  exchange.reply({{"object", "list"}, {"data", std::move(list)}});
}

// A name may have slashes, which some clients encode and others don't.
void show_model(Exchange& exchange, ServedModels& models) {
  constexpr std::string_view kBeforeName = "/models/";
  const std::string& path = exchange.head().path;
  models.check_health();
  exchange.reply(
      describe(models.status(percent_decoded(path.substr(path.find(kBeforeName) + kBeforeName.size())))));
}

void load_model(Exchange& exchange, ServedModels& models) {
  models.find(exchange, requested_model(exchange));
  exchange.reply({{"success", true}});
}

void unload_model(Exchange& exchange, ServedModels& models) {
  const std::string name = requested_model(exchange);
  if (models.is_single()) reject("model", "a server that was started with a single -m keeps it loaded");
  models.unload(name);
  exchange.reply({{"success", true}});
}

}  // namespace

void add_model_routes(Routes& routes) {
  routes.push_back({"GET", {"/v1/models", "/models"}, list_models});
  routes.push_back({"GET", {"/v1/models/*"}, show_model});
  routes.push_back({"POST", {"/models/load"}, load_model});
  routes.push_back({"POST", {"/models/unload"}, unload_model});
}

}  // namespace ruddle::server
