#include <algorithm>
#include <sstream>

#include "base/environment.h"
#include "base/log.h"
#include "base/units.h"
#include "cli/chat_flags.h"
#include "cli/commands.h"
#include "cli/model_flags.h"
#include "cli/preset_flags.h"
#include "cli/sampling_flags.h"
#include "server/http_server.h"
#include "server/router.h"

namespace ruddle::cli {
namespace {

// They share one context, so an unused one costs only a row of logits.
constexpr int kDefaultParallel = 32;
// Enough for a penalty window as long as the largest automatic context, and a logit bias beside it.
constexpr int kAdjustments = 1 << 16;
// Long enough for a supervisor to see /health fail, and for clients to read the reason.
constexpr float kSecondsAfterFailure = 5;

struct SecondsWithin {
  float least = 0;

  float operator()(std::string_view text) const {
    constexpr float kMost = 1e6;
    float seconds = 0;
    parse_value(text, seconds);
    if (!(seconds >= least && seconds <= kMost))
      fail_usage("{} is not from {} to {} seconds", text, least, kMost);
    return seconds;
  }
};

// An empty variable in `--api-key "$KEY"` must not leave the server open.
std::string nonempty_item(std::string_view text) {
  const size_t first = text.find_first_not_of(" \t\r");
  if (first == std::string_view::npos) fail_usage("a value is empty");
  return std::string(text.substr(first, text.find_last_not_of(" \t\r") + 1 - first));
}

std::vector<std::string> read_key_file(const std::string& path) {
  std::vector<std::string> keys;
  std::string text = read_text_file(path);
  std::ranges::replace(text, '\r', '\n');
  std::istringstream lines(text);
  for (std::string line; std::getline(lines >> std::ws, line);) {
    if (!line.starts_with('#')) keys.push_back(nonempty_item(line));
  }
  if (keys.empty()) fail("{} holds no API key; put one on each line", path);
  return keys;
}

struct ServeFlags {
  ModelFlags model;
  SamplingFlags sampling;
  server::HttpOptions http;
  server::AccessRules access;
  server::ServingOptions serving = {.max_queue = 256};
  std::vector<std::string> aliases;
  std::optional<std::string> key_file;
  std::optional<std::string> cache_folder;
  std::optional<uint64_t> cache_bytes;
  int parallel = -1;
  std::optional<int> max_tokens;

  void add_to(CommandLine& line);
  void add_operation_to(CommandLine& line);
  void check() const;
  server::AccessRules access_rules() const;
  server::ServingOptions serving_options(const Model& opened) const;
};

void ServeFlags::add_to(CommandLine& line) {
  model.add_to(line);
  line.add_list("-a,--alias", aliases, nonempty_item, "The model's name in the API; by default as in -m");
  line.add("-np,--parallel", parallel, IntWithin{-1, kMaxSequences},
           "Requests that run at once, sharing the context (default 32)");
  line.add("-n,--n-predict,--predict", max_tokens, IntWithin{-1},
           "Most tokens for a request that sets no limit");
  line.add("--chat-template-file", serving.template_file, "A Jinja template, in place of the model's");
  add_chat_flags(line, serving.chat);
  line.add("--cache-dir", cache_folder,
           "Save prompts' prefixes in this folder, to reuse them after a restart");
  line.add("--cache-dir-size", cache_bytes, parse_bytes, "The most that the folder holds (default 8G)");
  add_operation_to(line);
  sampling.add_to(line);

  for (const char* names : {"--jinja", "--metrics", "-cb,--cont-batching", "-kvu,--kv-unified",
                            "--cache-prompt", "--no-context-shift"})
    line.add_ignored(names, false, "Always so");
  for (const char* names : {"--no-webui,--no-ui", "--no-warmup", "--no-slots", "--no-mmproj"})
    line.add_ignored(names, false, "Has no effect");
  for (const char* names :
       {"-tb,--threads-batch", "--threads-http", "--cache-reuse", "--keep", "-dt,--defrag-thold"})
    line.add_ignored(names, true, "Has no effect");
}

void ServeFlags::add_operation_to(CommandLine& line) {
  line.add_list("--host", http.hosts, nonempty_item, "Addresses to listen on (default 127.0.0.1)");
  line.add("--port", http.port, IntWithin{0, 65535}, "The port (default 8080); 0 takes a free one");
  line.add_list("--api-key", access.api_keys, nonempty_item, "Keys, one of which each request must bring");
  line.add("--api-key-file", key_file, "A file with a key on each line");
  line.add_list("--cors-origins", access.origins, nonempty_item,
                "Web origins whose pages may use the server; also localhost or *");
  line.add_list("--allowed-hosts", access.hosts, nonempty_item,
                "More names by which clients reach the server, or *");
  line.add("--max-body", http.max_body_bytes, parse_bytes, "The largest request (default 32M)");
  line.add("--max-queue", serving.max_queue, IntWithin{0, 1 << 20}, "Requests that may wait (default 256)");
  line.add("--max-connections", http.max_connections, IntWithin{1, 1 << 20},
           "Open connections (default 768)");
  line.add("-to,--timeout", http.timeout_seconds, SecondsWithin{0.01F},
           "Seconds for which a client may stall (default 60)");
  line.add("--sse-ping-interval", http.heartbeat_seconds, SecondsWithin{-1},
           "Seconds between comments in a silent stream (default 10); -1 for none");
  line.add("--drain-timeout", http.drain_seconds, SecondsWithin{0},
           "Seconds for open requests to finish after SIGTERM (default 60)");
}

void ServeFlags::check() const {
  if (parallel == 0) fail_usage("-np is 0; use 1 or more, or -1 for the default");
  if (cache_bytes && !cache_folder) fail_usage("--cache-dir-size needs --cache-dir");
  sampling.check();
}

server::AccessRules ServeFlags::access_rules() const {
  server::AccessRules rules = access;
  if (key_file) std::ranges::copy(read_key_file(*key_file), std::back_inserter(rules.api_keys));
  if (const auto keys = environment_variable("LLAMA_API_KEY"); keys && rules.api_keys.empty()) {
    for (const std::string& key : split_list(*keys)) rules.api_keys.push_back(nonempty_item(key));
  }
  std::ranges::copy(http.hosts, std::back_inserter(rules.hosts));
  // The last two are this machine as its containers know it.
  const std::string name = server::machine_name();
  rules.hosts.insert(rules.hosts.end(),
                     {name, name + ".local", "host.docker.internal", "host.containers.internal"});
  return rules;
}

server::ServingOptions ServeFlags::serving_options(const Model& opened) const {
  server::ServingOptions options = serving;
  options.name = aliases.empty() ? model.model : aliases.front();
  options.path = opened.gguf().path().string();
  options.sampler = sampling.sampler(opened.sampling_defaults());
  options.random_seed = !sampling.has_seed();
  options.max_tokens = max_tokens && *max_tokens != -1 ? *max_tokens : kUnlimited;
  if (cache_folder) {
    PrefixStoreOptions& store = options.engine.prefix_store.emplace(PrefixStoreOptions{*cache_folder});
    store.max_bytes = cache_bytes.value_or(store.max_bytes);
  }
  return options;
}

}  // namespace

void serve_command(CommandLine& line) {
  ServeFlags flags;
  flags.add_to(line);
  line.parse();
  flags.check();
  const ModelPresets presets =
      apply_presets(flags.model, flags.sampling, flags.max_tokens, !flags.serving.template_file);
  flags.serving.stop_strings = presets.stop_strings;
  flags.serving.chat.system_prompt = presets.system_prompt;
  flags.serving.chat.opening_messages = presets.messages;
  flags.model.plan.sequences = flags.parallel == -1 ? kDefaultParallel : flags.parallel;
  flags.model.plan.shared_context = true;
  flags.model.plan.adjustments = kAdjustments;

  const server::AccessRules access = flags.access_rules();
  server::ServedModels models;
  server::Router router(server::all_routes(), access, models);
  // The engine tells of a failure from its own thread, perhaps while the server is being taken down.
  const auto http = std::make_shared<server::HttpServer>(flags.http, router);
  if (!http->is_loopback() && access.api_keys.empty())
    log_warning("anyone who can reach {} may use the model; --api-key restricts that", http->url());

  // Choosing a device forks and sets variables, so no thread may start before it.
  PlacedModel placed = flags.model.place(flags.model.open_model());
  server::ServingOptions options = flags.serving_options(placed.model);
  options.engine.on_failure = [weak = std::weak_ptr(http)](const std::string& reason) {
    log_warning("the model has stopped working, so the server ends in {} s: {}", kSecondsAfterFailure,
                reason);
    if (const auto running = weak.lock()) running->drain_after(kSecondsAfterFailure);
  };
  http->start();
  const auto model = std::make_shared<server::ServedModel>(std::move(placed.model), std::move(placed.device),
                                                           std::move(placed.plan), std::move(options));
  http->drain_on_signals();
  models.add(model);
  if (model->chat_format) {
    log_info("tool calls use the {} format", model->chat_format->name_of_call_format());
  } else {
    log_warning("the model has no chat template; chat needs --chat-template-file");
  }
  log_info("ready at {}", http->url());
  http->wait();
  if (const std::optional<std::string> reason = model->engine.failure()) fail("{}", *reason);
}

}  // namespace ruddle::cli
