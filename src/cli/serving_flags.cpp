#include "cli/serving_flags.h"

#include "base/strings.h"
#include "base/units.h"
#include "cli/chat_flags.h"
#include "cli/preset_flags.h"
#include "store/go_template.h"

namespace ruddle::cli {
namespace {

// They share one context, so an unused one costs only a row of logits.
constexpr int kDefaultParallel = 32;
// Enough for a penalty window as long as the largest automatic context, and a logit bias beside it.
constexpr int kAdjustments = 1 << 16;

std::string read_template(std::string_view text) {
  if (text.find("{{") != std::string_view::npos) return std::string(text);
  if (const auto family = template_named(text)) return family->jinja;
  fail("'{}' is neither a Jinja template nor one of {}", printable(text), template_names());
}

}  // namespace

std::string nonempty_item(std::string_view text) {
  const std::string_view item = trimmed(text, " \t\r");
  if (item.empty()) fail_usage("a value is empty");
  return std::string(item);
}

void ServingFlags::add_to(CommandLine& line) {
  model.add_to(line);
  model.speculation.add_to(line);
  line.add_list("-a,--alias", aliases, nonempty_item, "The model's name in the API, or one for each -m");
  line.add("-np,--parallel", parallel, IntWithin{-1, kMaxSequences},
           "Requests that run at once, sharing the context (default up to 32)");
  line.add("-n,--n-predict,--predict", max_tokens, IntWithin{-1},
           "Most tokens for a request that sets no limit");
  line.add("--chat-template-file", serving.template_file, "A Jinja template, in place of the model's");
  line.add("--chat-template", chat_template, read_template,
           "The same as text, or one of " + template_names());
  add_chat_flags(line, serving.chat);
  line.add("--cache-dir", cache_folder,
           "Save prompts' prefixes in this folder, to reuse them after a restart");
  line.add("--cache-dir-size", cache_bytes, parse_bytes, "The most that the folder holds (default 8G)");
  line.add("--max-queue", serving.max_queue, IntWithin{0, 1 << 20}, "Requests that may wait (default 256)");
  line.add_handler(
      "--pooling",
      [this](std::string_view text) {
        model.file.overrides.push_back(fmt::format("general.pooling=str:{}", text));
      },
      "How an embedding model sums up its tokens: none, mean, cls or last");
  sampling.add_to(line);

  for (const char* names : {"--jinja", "--metrics", "-cb,--cont-batching", "-kvu,--kv-unified",
                            "--cache-prompt", "--no-context-shift", "--embedding,--embeddings"})
    line.add_ignored(names, false, "Always so");
  for (const char* names : {"--no-warmup", "--no-slots", "--no-mmproj"})
    line.add_ignored(names, false, "Has no effect");
  for (const char* names :
       {"-tb,--threads-batch", "--threads-http", "--cache-reuse", "--keep", "-dt,--defrag-thold"})
    line.add_ignored(names, true, "Has no effect");
}

void ServingFlags::settle() {
  if (parallel == 0) fail_usage("-np is 0; use 1 or more, or -1 for the default");
  if (cache_bytes && !cache_folder) fail_usage("--cache-dir-size needs --cache-dir");
  sampling.check();
  model.speculation.settle();
  if (chat_template && serving.template_file)
    fail_usage("--chat-template and --chat-template-file are both given; drop one");
  if (chat_template) model.file.overrides.push_back("tokenizer.chat_template=str:" + *chat_template);
  const ModelPresets presets =
      apply_presets(model, sampling, max_tokens, !serving.template_file && !chat_template);
  serving.stop_strings = presets.stop_strings;
  serving.chat.system_prompt = presets.system_prompt;
  serving.chat.opening_messages = presets.messages;
  model.plan.sequences = parallel == -1 ? kDefaultParallel : parallel;
  model.plan.may_reduce_sequences = parallel == -1;
  model.plan.shared_context = true;
  model.plan.adjustments = kAdjustments;
}

std::unique_ptr<server::ServedModel> ServingFlags::load(
    PlacedModel placed, decltype(EngineOptions::on_failure) on_failure) const {
  const Model& opened = placed.model;
  server::ServingOptions options = serving;
  options.name = aliases.empty() ? model.model : aliases.front();
  options.path = opened.gguf().path().string();
  options.sampler = sampling.sampler(opened.sampling_defaults());
  options.random_seed = !sampling.has_seed();
  options.max_tokens = max_tokens && *max_tokens != -1 ? *max_tokens : kUnlimited;
  options.engine.speculation = placed.speculation;
  options.engine.on_failure = std::move(on_failure);
  if (cache_folder) {
    PrefixStoreOptions& store = options.engine.prefix_store.emplace(PrefixStoreOptions{*cache_folder});
    store.max_bytes = cache_bytes.value_or(store.max_bytes);
  }
  return std::make_unique<server::ServedModel>(std::move(placed.model), std::move(placed.device),
                                               std::move(placed.plan), std::move(options));
}

}  // namespace ruddle::cli
