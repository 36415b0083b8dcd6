#include <algorithm>
#include <atomic>
#include <future>
#include <nlohmann/json.hpp>
#include <sstream>

#include "base/file.h"
#include "base/log.h"
#include "cli/bench_server_report.h"
#include "cli/commands.h"

namespace ruddle::cli {
namespace {

using Json = nlohmann::ordered_json;

// Each asks for more than the default number of tokens.
const std::vector<std::string> kPrompts = {
    "Explain in detail how a sailing boat can make way against the wind.",
    "Write a Python class for a least-recently-used cache, with comments and tests.",
    "Tell a long story about a lighthouse keeper who finds a map.",
    "Compare TCP and UDP at length, with examples of when to use each.",
    "Plan a week of dinners for a family of four, with a shopping list.",
    "Prove step by step that the square root of two is irrational, then do the same for three.",
    "Describe the history of the printing press and its effects on Europe.",
    "Draft a thorough guide to repairing a bicycle's flat tyre.",
};

// A JSON array of strings, JSON lines that each have a "prompt", or else plain lines.
std::vector<std::string> read_prompts(const std::string& path) {
  std::string text = read_text_file(path);
  std::ranges::replace(text, '\r', '\n');
  std::vector<std::string> prompts;
  const auto add = [&](const Json& item) {
    const Json& prompt = item.contains("prompt") ? item["prompt"] : item;
    if (!prompt.is_string())
      fail("{}: prompt {} is neither a string nor an object with a \"prompt\" string", path,
           prompts.size() + 1);
    prompts.push_back(prompt.get<std::string>());
  };
  if (const Json whole = Json::parse(text, nullptr, false); whole.is_array()) {
    for (const Json& item : whole) add(item);
  } else {
    const bool must_be_json = path.ends_with(".json") || path.ends_with(".jsonl");
    std::istringstream lines(text);
    for (std::string line; std::getline(lines, line);) {
      if (line.find_first_not_of(" \t") == std::string::npos) continue;
      const Json item = Json::parse(line, nullptr, false);
      if (must_be_json && item.is_discarded()) fail("{} is neither a JSON array nor JSON lines", path);
      add(must_be_json || item.contains("prompt") ? item : Json(line));
    }
  }
  if (prompts.empty()) fail("{} holds no prompt; put one on each line", path);
  return prompts;
}

Json parse_fields(std::string_view text) {
  Json fields =
      Json::parse(text.starts_with('@') ? read_text_file(text.substr(1)) : std::string(text), nullptr, false);
  if (!fields.is_object()) fail("that is not a JSON object, such as '{{\"temperature\": 0}}'");
  return fields;
}

struct ServerBench {
  std::string url;
  std::string model;
  std::string api_key;
  std::optional<std::string> prompt_file;
  std::vector<int> streams = {1};
  std::vector<Json> fields;
  int max_tokens = 128;
  int repeats = 1;
  bool raw = false;
  bool skip_warm_up = false;
  BenchReport::Format format = BenchReport::Format::kMarkdown;

  void add_to(CommandLine& line);
  std::string_view route() const { return raw ? "/completions" : "/chat/completions"; }
  std::string body_for(const std::string& prompt, int tokens) const;
  ServerRun run(const std::vector<std::string>& bodies, int stream_count) const;
};

void ServerBench::add_to(CommandLine& line) {
  line.add("--server", url, "The server, such as http://127.0.0.1:8080").required();
  line.add("-m,--model", model, "The model's name; by default the first that the server lists");
  line.add("--api-key", api_key, "The server's key");
  line.add("-f,--prompts", prompt_file,
           "A prompt on each line, JSON lines, or a JSON array; by default 8 built in");
  line.add("-n,--n-gen", max_tokens, IntWithin{1}, "Most tokens in an answer (default 128)");
  line.add_list("--streams,--concurrency", streams, IntWithin{1, 4096}, "Requests at once (default 1)");
  line.add("-r,--repetitions", repeats, IntWithin{1, 1 << 16}, "Passes over the prompts (default 1)");
  line.add("--raw", raw, "Use /v1/completions rather than chat");
  line.add_handler(
      "--fields", [this](std::string_view text) { fields.push_back(parse_fields(text)); },
      "A JSON object to add to each request, or @FILE; null removes a field");
  line.add("--no-warmup", skip_warm_up, "Send no short request beforehand");
  line.add("-o,--output", format, BenchReport::parse_format, "md, csv or json");
}

std::string ServerBench::body_for(const std::string& prompt, int tokens) const {
  Json body = {{"model", model}, {"max_tokens", tokens}, {"stream", true}};
  body["stream_options"]["include_usage"] = true;
  if (raw) {
    body["prompt"] = prompt;
  } else {
    body["messages"].push_back({{"role", "user"}, {"content", prompt}});
  }
  for (const Json& added : fields) {
    for (const auto& [name, value] : added.items())
      value.is_null() ? void(body.erase(name)) : void(body[name] = value);
  }
  return body.dump(-1, ' ', false, Json::error_handler_t::replace);
}

// Each stream sends its next request as soon as its last is done.
ServerRun ServerBench::run(const std::vector<std::string>& bodies, int stream_count) const {
  const size_t count = std::max<size_t>(bodies.size(), stream_count) * repeats;
  ServerRun result{stream_count, std::vector<TimedReply>(count)};
  std::atomic<size_t> next = 0;
  const auto stream = [&] {
    ServerClient client(url, api_key);
    try {
      for (size_t i = next++; i < count; i = next++)
        result.replies[i] = client.time_stream(route(), bodies[i % bodies.size()]);
    } catch (const Error&) {
      next = count;
      throw;
    }
  };
  std::vector<std::future<void>> running(stream_count);
  for (std::future<void>& one : running) one = std::async(std::launch::async, stream);
  for (std::future<void>& one : running) one.get();
  return result;
}

}  // namespace

void bench_server_command(CommandLine& line) {
  ServerBench bench;
  bench.add_to(line);
  line.parse();
  const std::vector<std::string> prompts = bench.prompt_file ? read_prompts(*bench.prompt_file) : kPrompts;

  ServerClient client(bench.url, bench.api_key);  // The first one sets libcurl up, before any thread does.
  if (bench.model.empty()) bench.model = client.first_model();
  // It is none of the prompts, which the server would then have cached.
  if (!bench.skip_warm_up) client.time_stream(bench.route(), bench.body_for("Count to ten.", 8));

  std::vector<std::string> bodies;
  bodies.reserve(prompts.size());
  for (const std::string& prompt : prompts) bodies.push_back(bench.body_for(prompt, bench.max_tokens));
  std::vector<ServerRun> runs;
  runs.reserve(bench.streams.size());
  for (const int stream_count : bench.streams) runs.push_back(bench.run(bodies, stream_count));
  if (!runs.front().replies.front().prompt_tokens)
    log_warning("the server reports no usage, so each chunk of text counts as one token");
  print_server_report(bench.format, bench.model, runs);
}

}  // namespace ruddle::cli
