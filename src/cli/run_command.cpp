#include <algorithm>
#include <limits>

#include "base/log.h"
#include "base/terminal.h"
#include "cli/chat_loop.h"
#include "cli/commands.h"
#include "cli/conversation.h"
#include "cli/grammar_flags.h"
#include "cli/model_flags.h"
#include "cli/preset_flags.h"
#include "cli/sampling_flags.h"
#include "engine/engine.h"
#include "models/pooling.h"

namespace ruddle::cli {
namespace {

struct RunFlags {
  ModelFlags model;
  SamplingFlags sampling;
  GrammarFlags grammar;
  std::optional<std::string> prompt;
  std::optional<std::string> prompt_file;
  std::optional<std::string> system_prompt;
  std::optional<std::string> system_prompt_file;
  std::optional<std::string> template_file;
  std::vector<std::string> stop_strings;
  std::optional<int> max_tokens;
  bool raw = false;
  bool interactive = false;
  bool ignore_end = false;

  void add_to(CommandLine& line);
  void check() const;
};

void RunFlags::add_to(CommandLine& line) {
  model.add_to(line);
  model.speculation.add_to(line);
  line.add("-p,--prompt", prompt, "Answer this and exit");
  line.add("-f,--file", prompt_file, "Take the prompt from a file; - is standard input");
  line.add("-i,-cnv,--interactive,--conversation", interactive, "Go on chatting after -p or -f");
  line.add("-n,--n-predict,--predict", max_tokens, IntWithin{-1},
           "Most tokens in an answer; -1 for no limit");
  line.add("-no-cnv,--raw,--no-conversation", raw, "Continue the prompt as it is, without the chat template");
  line.add("-sys,--system-prompt,--system", system_prompt, "The system prompt");
  line.add("-sysf,--system-prompt-file", system_prompt_file, "Take the system prompt from a file");
  line.add("--chat-template-file", template_file, "A Jinja template, in place of the model's");
  for (const char* names : {"--jinja", "-st,--single-turn", "--no-display-prompt"})
    line.add_ignored(names, false, "Always so");
  line.add_ignored("--no-warmup", false, "Has no effect");
  line.add_repeated("-r,--stop,--reverse-prompt", stop_strings,
                    "End the answer before this text; may be repeated");
  line.add("--ignore-eos", ignore_end, "Never pick a token that ends the answer");
  sampling.add_to(line);
  grammar.add_to(line);
}

void RunFlags::check() const {
  if (prompt && prompt_file) fail_usage("-p and -f both give the prompt; drop one");
  if (system_prompt && system_prompt_file) fail_usage("-sys and -sysf both give the system prompt; drop one");
  if (raw && (system_prompt || system_prompt_file || template_file)) {
    fail_usage(
        "--raw uses no chat template, so it takes no system prompt or template file; drop one or the other");
  }
  if (ignore_end && grammar.given())
    fail_usage("with a grammar or schema the answer has to end; drop --ignore-eos");
  sampling.check();
  grammar.check();
}

std::optional<ChatTemplate> chat_template_for(const RunFlags& flags, const Model& model,
                                              const Tokenizer& tokenizer) {
  if (flags.raw) return std::nullopt;
  if (flags.template_file)
    return ChatTemplate(read_text_file(*flags.template_file), *flags.template_file, tokenizer);
  return ChatTemplate::from_model(model.gguf().metadata(), tokenizer);
}

// All of a request but its prompt.
Request request_for(const RunFlags& flags, const Model& model, const Conversation& conversation) {
  const int max_tokens = flags.max_tokens.value_or(-1);
  Request request{.max_tokens = max_tokens == -1 ? kUnlimited : max_tokens,
                  .sampler = flags.sampling.sampler(model.sampling_defaults()),
                  .end_tokens = conversation.end_tokens(),
                  .stop_strings = flags.stop_strings};
  if (flags.ignore_end) {
    for (const Token token : request.end_tokens) {
      request.sampler.logit_bias[token] = -std::numeric_limits<float>::infinity();
    }
  }
  const SamplingSettings& settings = request.sampler.settings;
  log_debug("seed {}, temperature {}, top-k {}, top-p {}, min-p {}, repeat penalty {}", request.sampler.seed,
            settings.temperature, settings.top_k, settings.top_p, settings.min_p, settings.repeat_penalty);
  return request;
}

}  // namespace

void run_command(CommandLine& line) {
  RunFlags flags;
  flags.add_to(line);
  line.parse();
  flags.check();
  flags.model.speculation.settle();
  if (flags.prompt_file) flags.prompt = read_prompt_file(*flags.prompt_file);
  if (flags.prompt_file && flags.prompt->empty() && !flags.raw) {
    fail("{} is empty; put the prompt in it, or drop -f to chat",
         *flags.prompt_file == "-" ? "standard input" : *flags.prompt_file);
  }
  if (flags.system_prompt_file) flags.system_prompt = read_prompt_file(*flags.system_prompt_file);

  const ModelPresets presets =
      apply_presets(flags.model, flags.sampling, flags.max_tokens, !flags.raw && !flags.template_file);
  if (!flags.system_prompt) flags.system_prompt = presets.system_prompt;
  if (flags.stop_strings.empty()) flags.stop_strings = presets.stop_strings;

  Model model = flags.model.open_model();
  check_generates(model.program(), "a reply");
  const Tokenizer tokenizer(read_vocabulary(model.gguf().metadata()));
  Conversation conversation(tokenizer, chat_template_for(flags, model, tokenizer), flags.system_prompt,
                            presets.messages);
  Request request = request_for(flags, model, conversation);
  request.grammar = flags.grammar.compile(tokenizer);
  request.reuse_prefix = !flags.prompt || flags.interactive;  // A single answer needs no checkpoints.
  int& adjustments = flags.model.plan.adjustments;
  adjustments =
      std::max(adjustments, request.sampler.most_adjustments(kMaxContext, model.info().vocabulary_size));

  const PlacedModel placed = flags.model.place(std::move(model));
  Engine engine(placed.model.program(), *placed.device, placed.plan, &tokenizer,
                {.speculation = placed.speculation});
  ChatLoop chat(engine, conversation, std::move(request));
  if (flags.prompt && !flags.interactive) {
    chat.answer(*flags.prompt);
  } else if (LineReader reader; reader.is_interactive()) {
    chat.converse(reader, flags.prompt);
  } else {
    if (flags.prompt) chat.answer(*flags.prompt);
    chat.answer_each_line(reader);
  }
}

}  // namespace ruddle::cli
