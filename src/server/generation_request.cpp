#include "server/generation_request.h"

#include <algorithm>
#include <charconv>
#include <limits>
#include <random>
#include <utility>

namespace ruddle::server {
namespace {

constexpr size_t kMaxChoicesInAll = 2048;
constexpr size_t kMaxStopStrings = 256;
constexpr size_t kMaxStopBytes = 4096;
// Agents shorten their history by the count in the error, so it is exact up to a million tokens of prose.
constexpr size_t kMostBytesAlwaysCounted = size_t{4} << 20;
constexpr float kBanned = -std::numeric_limits<float>::infinity();

void read_sampler(const Field& body, Sampler& sampler) {
  const auto read = [](const Field& field, float& value, double least, double most) {
    value = static_cast<float>(field.number(least, most, value));
  };
  SamplingSettings& settings = sampler.settings;
  read(body["temperature"], settings.temperature, 0, 100);
  read(body["top_p"], settings.top_p, 0, 1);
  read(body["min_p"], settings.min_p, 0, 1);
  read(body.any_of({"repeat_penalty", "repetition_penalty"}), settings.repeat_penalty, 0.01, 100);
  read(body["frequency_penalty"], settings.frequency_penalty, -2, 2);
  read(body["presence_penalty"], settings.presence_penalty, -2, 2);
  settings.top_k = std::max<int>(body["top_k"].integer(-1, kUnlimited, settings.top_k), 0);
  const int window = body["repeat_last_n"].integer(-1, kUnlimited, sampler.penalty_window);
  sampler.penalty_window = window == -1 ? kMaxContext : std::min(window, kMaxContext);
}

uint64_t read_seed(const Field& field, const ServingOptions& options) {
  using Limits = std::numeric_limits<int64_t>;
  if (!field && !options.random_seed) return options.sampler.seed;
  const int64_t seed = field.integer(Limits::min(), Limits::max(), -1);
  // llama-server's clients ask for a random one with -1, some of them as an unsigned number.
  const bool is_random = seed == -1 || seed == std::numeric_limits<uint32_t>::max();
  return is_random ? std::random_device()() : static_cast<uint64_t>(seed);
}

// A key is a token's id, or else text that stands for each of its tokens.
std::vector<Token> tokens_of_key(const std::string& key, const Field& field, const ServedModel& model) {
  Token token = -1;
  if (key.empty() ||
      std::from_chars(key.data(), key.data() + key.size(), token).ptr != key.data() + key.size())
    return model.tokenizer.encode(key, {.add_bos = false});
  const int size = model.tokenizer.vocabulary().size();
  if (token < 0 || token >= size) field.reject(fmt::format("the token ids go from 0 to {}", size - 1));
  return {token};
}

// OpenAI's {"15043": 1}, or llama-server's [[15043, 1], ["Hello", false]].
void read_logit_bias(const Field& field, const ServedModel& model, std::map<Token, float>& biases) {
  const auto add = [&](const std::vector<Token>& tokens, const Field& value) {
    const bool bans = value.is_boolean() && !value.boolean();
    const float bias = bans ? kBanned : static_cast<float>(value.number(-1e9, 1e9));
    for (const Token token : tokens) biases[token] += bias;
  };
  if (!field.is_array()) {
    for (const auto& [key, value] : field.members()) add(tokens_of_key(key, value, model), value);
    return;
  }
  for (const Field& item : field.items()) {
    const std::vector<Field> pair = item.items();
    if (pair.size() != 2) item.reject("give a token and its bias, such as [15043, -1.5]");
    add(pair[0].is_string() ? model.tokenizer.encode(pair[0].string(), {.add_bos = false})
                            : std::vector{read_token(pair[0], model)},
        pair[1]);
  }
}

void check_adjustments(const Field& body, const Sampler& sampler, const ServedModel& model) {
  const Plan& plan = model.engine.plan();
  const int covered = sampler.most_adjustments(plan.context, model.model.info().vocabulary_size);
  if (covered <= plan.limits.adjustments) return;
  const bool has_many_biases = std::ssize(sampler.logit_bias) > covered / 2;
  body[has_many_biases ? "logit_bias" : "repeat_last_n"].reject(
      fmt::format("repeat_last_n and logit_bias together cover {} tokens, but the limit is {}", covered,
                  plan.limits.adjustments));
}

// The samplers that Ruddle lacks may stand anywhere, since their own fields have to leave them off.
void check_sampler_order(const Field& field) {
  if (!field) return;
  const std::vector<std::string> ours = {"top_k", "top_p", "min_p", "temperature"};
  std::vector<std::string> given;
  for (const Field& item : field.items()) {
    const bool is_late_penalty = item.string() == "penalties" && !given.empty();
    if (is_late_penalty || std::ranges::count(ours, item.string()) > 0) given.push_back(item.string());
  }
  if (given != ours) field.reject("the order is always penalties, top_k, top_p, min_p, temperature");
}

// Fields of llama-server and vLLM that would change the answer.
void refuse_missing_features(const Field& body) {
  constexpr std::string_view kNoSampler = "this sampler isn't supported; use top_k, top_p or min_p";
  for (const char* name : {"dry_multiplier", "dynatemp_range", "mirostat", "top_a", "xtc_probability"})
    body[name].unsupported(kNoSampler, {"0"});
  for (const char* name : {"tfs_z", "typ_p", "typical_p"}) body[name].unsupported(kNoSampler, {"1"});
  for (const char* name : {"adaptive_target", "top_n_sigma"}) body[name].unsupported(kNoSampler, {"-1", "0"});
  body["min_keep"].unsupported("the filters always keep one token at least", {"0", "1"});
  check_sampler_order(body["samplers"]);
  // These only tune what is switched off above.
  body.ignore({"adaptive_decay", "dry_allowed_length", "dry_base", "dry_penalty_last_n",
               "dry_sequence_breakers", "dynatemp_exponent", "mirostat_eta", "mirostat_tau",
               "xtc_threshold"});

  for (const char* name : {"grammar_lazy", "grammar_triggers", "lora", "min_tokens", "n_indent",
                           "post_sampling_probs", "t_max_predict_ms", "use_beam_search"})
    body[name].unsupported("this isn't supported", {"0", "-1", "false", "[]"});
  for (const char* name :
       {"guided_choice", "guided_grammar", "guided_json", "guided_regex", "structured_outputs"})
    body[name].unsupported("this isn't supported; use response_format, json_schema or grammar");
}

}  // namespace

GenerationRequest read_generation_fields(const Field& body, const ServedModel& model,
                                         std::vector<Token> end_tokens) {
  GenerationRequest request;
  Request& each = request.each;
  // OpenAI's newer name wins, as clients that send both expect.
  const Field limit = body.any_of({"max_tokens", "n_predict"});
  const int64_t max_tokens =
      body["max_completion_tokens"].integer(-1, kUnlimited, limit.integer(-1, kUnlimited, -1));
  each.max_tokens = max_tokens == -1 ? model.options.max_tokens : static_cast<int>(max_tokens);
  request.choices = static_cast<int>(body.any_of({"n", "n_cmpl"}).integer(1, kMaxChoices, 1));

  each.sampler = model.options.sampler;
  read_sampler(body, each.sampler);
  each.sampler.seed = read_seed(body["seed"], model.options);
  read_logit_bias(body["logit_bias"], model, each.sampler.logit_bias);
  if (body["ignore_eos"].boolean(false)) {
    for (const Token token : end_tokens) each.sampler.logit_bias[token] = kBanned;
  }
  check_adjustments(body, each.sampler, model);
  refuse_missing_features(body);

  each.stop_strings = body["stop"] ? read_stop_strings(body["stop"]) : model.options.stop_strings;
  each.end_tokens = std::move(end_tokens);
  for (const Field& item : body["stop_token_ids"].items()) each.end_tokens.push_back(read_token(item, model));
  each.reuse_prefix = body["cache_prompt"].boolean(true);
  request.format = read_output_format(body);

  request.stream = body["stream"].boolean(false);
  request.include_usage = body["stream_options"]["include_usage"].boolean(false);
  body["stream_options"].ignore({"include_obfuscation"});
  // Slots and context shifts don't exist here.
  body.ignore({"user", "id_slot", "n_cache_reuse", "n_discard", "n_keep"});
  return request;
}

std::vector<std::string> read_stop_strings(const Field& field) {
  const std::vector<Field> items = field.is_array() || !field ? field.items() : std::vector{field};
  if (items.size() > kMaxStopStrings) field.reject(fmt::format("give at most {} strings", kMaxStopStrings));
  std::vector<std::string> strings;
  for (const Field& item : items) {
    if (item.string().size() > kMaxStopBytes) item.reject(fmt::format("use at most {} bytes", kMaxStopBytes));
    strings.push_back(item.string());
  }
  return strings;
}

// Agents know llama-server's words and OpenAI's code, and shorten their history on seeing either.
PromptTooLong::PromptTooLong(const std::string& field, size_t given, int most, int context, bool counted)
    : ApiError(400,
               fmt::format("{}: the request ({} tokens) exceeds the available context size ({} tokens); "
                           "{}shorten it, or start the server with a larger -c",
                           field, given, context, counted ? "" : "that count is a lower bound; "),
               field, "context_length_exceeded"),
      tokens(given),
      is_exact(counted),
      room(most) {}

std::vector<Token> encode_prompt(const MarkedText& text, const std::string& field, const ServedModel& model) {
  const int context = model.engine.plan().context;
  const size_t fewest = text.size() > kMostBytesAlwaysCounted ? model.tokenizer.fewest_tokens(text) : 0;
  if (std::cmp_greater(fewest, context))
    throw PromptTooLong(field, fewest, context - 1, context, /*counted=*/false);
  return model.tokenizer.encode(text);
}

void check_size(const GenerationRequest& request, const ServedModel& model) {
  const int context = model.engine.plan().context;
  const std::string& field = request.prompt_field;
  if (request.prompts.size() * request.choices > kMaxChoicesInAll) {
    reject(field, "{} prompts with {} choices each are more than {} in all", request.prompts.size(),
           request.choices, kMaxChoicesInAll);
  }
  for (const std::vector<Token>& prompt : request.prompts) {
    if (const int room = context - (request.each.max_tokens > 0 ? 1 : 0); std::ssize(prompt) > room)
      throw PromptTooLong(field, prompt.size(), room, context);
  }
}

Token read_token(const Field& field, const ServedModel& model) {
  return static_cast<Token>(field.integer(0, model.tokenizer.vocabulary().size() - 1));
}

}  // namespace ruddle::server
