// Hides a number in a long text and asks the model for it.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <random>
#include <utility>

#include "base/log.h"
#include "cli/commands.h"
#include "cli/model_flags.h"
#include "engine/engine.h"
#include "text/tokenizer.h"

namespace ruddle::cli {
namespace {

constexpr int kDefaultContext = 4096;
// The key's five digits, and a few tokens that a model may put before them.
constexpr int kAnswerTokens = 10;
// It avoids the words "pass key is", which a small model would go on from in place of the number.
constexpr std::string_view kOpening = "The text below holds a pass key. Find it and remember it.\n\n";
constexpr std::string_view kFiller =
    " The tide comes in. The boats lie at anchor. Gulls circle over the harbour. The tide goes out.";
constexpr std::string_view kQuestion = "\n\nWhat is the pass key? The pass key is";

struct PasskeyFlags {
  ModelFlags model;
  CacheTypeLists cache_types;
  int trials = 5;
  int seed = 0;

  void add_to(CommandLine& line) {
    model.add_all_but_cache_types_to(line);
    cache_types.add_to(line);
    line.add("--trials", trials, IntWithin{1, 1000}, "Keys to hide, at evenly spaced depths (default 5)");
    line.add("-s,--seed", seed, IntWithin{0}, "Chooses the keys");
  }
};

struct Trial {
  std::string key;
  std::vector<Token> prompt;
  int key_position = 0;
};

// Fills the context, with the key at this share of the filler.
Trial make_trial(const Tokenizer& tokenizer, int context, std::string key, double depth) {
  const auto encode = [&](std::string_view text) { return tokenizer.encode(text, {.add_bos = false}); };
  const std::vector<Token> filler = encode(kFiller);
  const std::vector<Token> secret =
      encode(fmt::format(" The pass key is {0}. Remember it: {0} is the pass key.", key));
  const std::vector<Token> question = encode(kQuestion);
  Trial trial{.key = std::move(key), .prompt = tokenizer.encode(kOpening)};
  const auto fixed = static_cast<int>(trial.prompt.size() + secret.size() + question.size()) + kAnswerTokens;
  const int repeats = (context - fixed) / static_cast<int>(filler.size());
  if (repeats < 1)
    fail_usage("-c {} leaves no room to hide a key; use {} or more", context, fixed + filler.size());

  const auto append = [&](const std::vector<Token>& tokens, int times) {
    for (int i = 0; i < times; ++i) trial.prompt.insert(trial.prompt.end(), tokens.begin(), tokens.end());
  };
  const auto before = static_cast<int>(std::lround(depth * repeats));
  append(filler, before);
  trial.key_position = static_cast<int>(trial.prompt.size());
  append(secret, 1);
  append(filler, repeats - before);
  append(question, 1);
  return trial;
}

// The first number in the model's greedy answer.
std::string answer_to(Engine& engine, const Trial& trial) {
  Reply reply = engine.submit({.prompt = trial.prompt, .max_tokens = kAnswerTokens, .reuse_prefix = false});
  std::string text;
  for (Event event; !event.outcome; text += event.text) event = reply.next();
  constexpr std::string_view kDigits = "0123456789";
  text.erase(0, text.find_first_of(kDigits));
  return text.substr(0, text.find_first_not_of(kDigits));
}

}  // namespace

void passkey_command(CommandLine& line) {
  PasskeyFlags flags;
  flags.add_to(line);
  line.parse();
  const std::vector<CacheOptions> caches = flags.cache_types.settings(flags.model.plan.cache);
  Model model = flags.model.open_model();
  const Tokenizer tokenizer(read_vocabulary(model.gguf().metadata()));
  flags.model.plan.context =
      flags.model.plan.context.value_or(std::min(kDefaultContext, model.info().trained_context));
  const std::unique_ptr<Device> device = flags.model.open_device_for(model);
  std::vector<Plan> plans;
  for (const CacheOptions& cache : caches) {
    flags.model.plan.cache = cache;
    plans.push_back(flags.model.plan_for(model, *device));
  }

  std::mt19937 random(flags.seed);
  std::vector<Trial> trials;
  trials.reserve(flags.trials);
  for (int i = 0; i < flags.trials; ++i) {
    const std::string key = std::to_string(10000 + random() % 90000);
    trials.push_back(make_trial(tokenizer, plans.front().context, key, (i + 0.5) / flags.trials));
  }
  log_info("{} on {}", printable(model.info().name), describe(device->info()));
  for (const Plan& plan : plans) {
    model.set_cache_layers(plan.cache_layers);
    Engine engine(model.program(), *device, plan, &tokenizer);
    int found = 0;
    for (const Trial& trial : trials) {
      const std::string answer = answer_to(engine, trial);
      found += answer == trial.key ? 1 : 0;
      log_info("{}: key {} at token {} of {}, answer {}", plan.cache_types.name(), trial.key,
               trial.key_position, trial.prompt.size(), answer.empty() ? "without a number" : answer);
    }
    fmt::print("{}: found {} of {}\n", plan.cache_types.name(), found, trials.size());
    std::fflush(stdout);
  }
}

}  // namespace ruddle::cli
