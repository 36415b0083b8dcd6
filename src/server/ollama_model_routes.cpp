// The routes of Ollama's API that describe or manage models. None of them loads one.
#include <set>

#include "base/log.h"
#include "base/secure_hash.h"
#include "formats/metadata_json.h"
#include "server/ollama_reply.h"
#include "server/prompts.h"
#include "server/routes.h"
#include "store/ollama_store.h"

namespace ruddle::server {
namespace {

using SystemClock = std::chrono::system_clock;

// Clients compare it with the release that brought a feature. This one brought logprobs.
constexpr std::string_view kOllamaVersion = "0.12.11";
// Ollama's own time for a model that never expires is as far off.
constexpr auto kNever = std::chrono::years(200);
// Longer arrays, such as the vocabulary, are shown only on request.
constexpr size_t kLongestShownArray = 5;

// As Ollama would list it: with a tag, which clients split off.
std::string tagged(std::string_view name) {
  if (name.starts_with(kOllamaPrefix)) name.remove_prefix(kOllamaPrefix.size());
  const size_t last_mark = name.find_last_of(":/\\");
  const bool has_tag = last_mark != std::string_view::npos && name[last_mark] == ':';
  return fmt::format("{}{}", name, has_tag ? "" : ":latest");
}

// Hashing the weights would take minutes, and clients only tell models and their versions apart by it.
std::string digest_of(const ModelStatus& status) {
  SecureHash hash(SecureHash::Kind::kSha256);
  hash.add(fmt::format("{} {} {}", status.path, status.bytes, status.modified));
  return hash.hex();
}

std::string modified_at(const ModelStatus& status) {
  return ollama_time(SystemClock::time_point(std::chrono::seconds(status.modified)));
}

Json details_json(const ModelDetails& details) {
  return {{"parent_model", ""},
          {"format", "gguf"},
          {"family", details.architecture},
          {"families", Json::array({details.architecture})},
          {"parameter_size", details.parameters > 0 ? format_parameter_count(details.parameters) : ""},
          {"quantization_level", details.quantization}};
}

// `add_own` adds a route's own members to an entry, or returns false to leave the model out.
void reply_with_list(Exchange& exchange, ServedModels& models, bool (*add_own)(const ModelStatus&, Json&)) {
  const std::vector<ModelStatus> all = models.list();
  std::multiset<std::string> names;
  for (const ModelStatus& status : all) names.insert(tagged(status.name));
  Json::array_t list;
  for (const ModelStatus& status : all) {
    const std::string name = names.count(tagged(status.name)) == 1 ? tagged(status.name) : status.name;
    Json entry = {{"name", name},
                  {"model", name},
                  {"digest", digest_of(status)},
                  {"details", details_json(status.details)}};
    if (add_own(status, entry)) list.push_back(std::move(entry));
  }
  exchange.reply({{"models", std::move(list)}});
}

void list_models(Exchange& exchange, ServedModels& models) {
  reply_with_list(exchange, models, [](const ModelStatus& status, Json& entry) {
    entry["modified_at"] = modified_at(status);
    entry["size"] = status.bytes;
    return true;
  });
}

void list_loaded_models(Exchange& exchange, ServedModels& models) {
  reply_with_list(exchange, models, [](const ModelStatus& status, Json& entry) {
    if (!status.plan) return false;
    uint64_t on_gpus = 0;
    for (const Plan::DeviceShare& share : status.plan->devices) {
      if (share.device.is_gpu()) on_gpus += share.footprint.total();
    }
    entry["size"] = status.plan->total().total();
    entry["size_vram"] = on_gpus;
    entry["context_length"] = status.plan->context;
    entry["expires_at"] = ollama_time(status.expires.value_or(SystemClock::now() + kNever));
    return true;
  });
}

Json model_info(const Metadata& metadata, const ModelStatus& status, bool verbose) {
  Json info = Json::object();
  for (const auto& [key, value] : metadata.entries()) {
    if (key.starts_with("tokenizer.chat_template")) continue;
    info[key] = verbose || value.size() <= kLongestShownArray ? metadata_json(value) : Json::array();
  }
  if (status.details.parameters > 0) info["general.parameter_count"] = status.details.parameters;
  // Clients fill a prompt up to this, and Ruddle refuses one that is too long rather than cut it.
  if (status.context > 0) info[status.details.architecture + ".context_length"] = status.context;
  return info;
}

struct Abilities {
  std::string chat_template;
  bool chats = false;  // Then it can call tools too, if need be in the generic format.
  bool thinks = false;
  bool inserts = false;
};

Abilities abilities_of(const ServedModel& model) {
  return {.chat_template = model.template_source,
          .chats = model.chat_format.has_value(),
          .thinks = model.chat_format && model.chat_format->reasons(),
          .inserts = FillInMiddle::is_possible(model.model.gguf().metadata(), model.tokenizer)};
}

Abilities abilities_in(const Metadata& metadata, const ModelStatus& status) {
  // Ollama keeps a template beside the file, and a checkpoint's comes with its conversion.
  Abilities abilities{.chats =
                          status.source.starts_with(kOllamaPrefix) || status.details.vocabulary_size == 0};
  try {
    const Tokenizer tokenizer(read_vocabulary(metadata));
    abilities.inserts = FillInMiddle::is_possible(metadata, tokenizer);
    if (!ChatTemplate::is_in(metadata)) return abilities;
    const ChatTemplate chat_template = ChatTemplate::from_model(metadata, tokenizer);
    abilities.chat_template = chat_template.source();
    abilities.chats = true;
    abilities.thinks = ChatFormat(chat_template).reasons();
  } catch (const Error& error) {
    // Clients ask about every model and give up at the first error. Loading this one will report it.
    log_debug("can't tell all that {} can do: {}", status.name, error.what());
  }
  return abilities;
}

Json capabilities_json(const Abilities& abilities, const ModelDetails& details) {
  if (details.embeds) return Json::array({"embedding"});
  Json list = Json::array({"completion"});
  if (abilities.chats) list.push_back("tools");
  if (abilities.thinks) list.push_back("thinking");
  if (abilities.inserts) list.push_back("insert");
  return list;
}

// A line for each of the defaults, as in a Modelfile. Only a loaded model has settled its sampling.
std::string parameters_text(const ModelStatus& status, const ServedModel* model) {
  std::string text;
  const auto add = [&](std::string_view name, const auto& value) {
    text += fmt::format("{}{:<30} {}", text.empty() ? "" : "\n", name, value);
  };
  if (status.context > 0) add("num_ctx", status.context);
  if (model == nullptr || status.details.embeds) return text;
  const SamplingSettings& settings = model->options.sampler.settings;
  add("temperature", settings.temperature);
  add("top_k", settings.top_k);
  add("top_p", settings.top_p);
  add("min_p", settings.min_p);
  add("repeat_penalty", settings.repeat_penalty);
  for (const std::string& stop : model->options.stop_strings) add("stop", json_text(stop));
  return text;
}

void show_model(Exchange& exchange, ServedModels& models) {
  const Field& body = exchange.body();
  // Ollama's own program sends both names, and leaves the older one empty.
  const std::string older_name = body["name"].string("");
  const std::string name = body["model"].string("").empty() ? older_name : body["model"].string();
  const bool verbose = body["verbose"].boolean(false);
  for (const Field& field : {body["system"], body["template"]}) {
    if (!field.string("").empty()) exchange.name_as_ignored(field);
  }

  const ModelStatus status = models.status(name);
  const Metadata metadata = models.metadata(name);
  const std::shared_ptr<const ServedModel> model = models.resident(name);
  Abilities abilities = model ? abilities_of(*model) : abilities_in(metadata, status);
  // Continue sends a suffix only if the template has this word.
  if (abilities.inserts) abilities.chat_template += "{# This model also takes a .Suffix #}";
  Json reply = {{"modelfile", fmt::format("FROM {}\n", status.path)},
                {"parameters", parameters_text(status, model.get())},
                {"template", abilities.chat_template},
                {"details", details_json(status.details)},
                {"model_info", model_info(metadata, status, verbose)},
                {"capabilities", capabilities_json(abilities, status.details)},
                {"modified_at", modified_at(status)}};
  if (model && model->options.chat.system_prompt) reply["system"] = *model->options.chat.system_prompt;
  exchange.reply(reply);
}

void show_version(Exchange& exchange, ServedModels&) {
  exchange.reply({{"version", kOllamaVersion}, {"ruddle", RUDDLE_VERSION}});
}

[[noreturn]] void refuse(std::string_view action, std::string_view remedy) {
  throw ApiError(501, fmt::format("Ruddle doesn't {} over HTTP; {}", action, remedy));
}

void refuse_pull(Exchange&, ServedModels&) {
  refuse("download models", "run `ruddle pull hf:OWNER/REPO` on the server's machine");
}

void refuse_create(Exchange&, ServedModels&) {
  refuse("create or copy models", "use `ruddle convert`, or serve a GGUF file with -m or --models-dir");
}

void refuse_delete(Exchange&, ServedModels&) {
  refuse("delete models", "run `ruddle rm NAME` on the server's machine");
}

void refuse_push(Exchange&, ServedModels&) {
  refuse("upload models", "publish the GGUF file with another tool");
}

}  // namespace

void add_ollama_model_routes(Routes& routes) {
  routes.push_back({"GET", {"/api/tags"}, list_models, false, ollama_error});
  routes.push_back({"GET", {"/api/ps"}, list_loaded_models, false, ollama_error});
  routes.push_back({"POST", {"/api/show"}, show_model, false, ollama_error});
  routes.push_back({"GET", {"/api/version"}, show_version, false, ollama_error});
  routes.push_back({"POST", {"/api/pull"}, refuse_pull, false, ollama_error});
  routes.push_back(
      {"POST", {"/api/create", "/api/copy", "/api/blobs/*"}, refuse_create, false, ollama_error});
  routes.push_back({"DELETE", {"/api/delete"}, refuse_delete, false, ollama_error});
  routes.push_back({"POST", {"/api/push"}, refuse_push, false, ollama_error});
}

}  // namespace ruddle::server
