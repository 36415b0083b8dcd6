#include "server/chat_generation.h"

#include <algorithm>
#include <utility>

#include "base/log.h"
#include "text/grammar/grammar.h"
#include "text/reply/reply_grammar.h"

namespace ruddle::server {
namespace {

using Kind = ReplyPart::Kind;
using Reasoning = ChatPrompt::Reasoning;
using ToolChoice = ChatRequest::ToolChoice;

bool may_call(const ChatRequest& request, const Tool& tool) {
  return request.tool_choice != ToolChoice::kNone &&
         (!request.allowed_tools || std::ranges::count(*request.allowed_tools, tool.name) != 0);
}

std::vector<Tool> callable_tools(const ChatRequest& request) {
  std::vector<Tool> tools;
  for (const Tool& tool : request.chat.tools) {
    if (may_call(request, tool)) tools.push_back(tool);
  }
  return tools;
}

int most_reasoning(const ChatRequest& request) {
  return request.chat.thinking == false ? 0 : request.reasoning_budget;
}

// A model that may call any tool in any way samples freely, which is faster.
bool restricts_calls(const ChatRequest& request, const ChatPrompt& prompt) {
  // Once its reasoning has been cut short, such a model must be kept from starting more.
  const bool might_reason_again =
      prompt.call_format == CallFormat::kHarmony && most_reasoning(request) != kUnlimited;
  return std::ranges::any_of(request.chat.tools, [&](const Tool& tool) {
    return tool.strict || !request.parallel_calls || !may_call(request, tool) || might_reason_again;
  });
}

std::shared_ptr<const Grammar> grammar_for(const ChatRequest& request, const ChatPrompt& prompt,
                                           const std::optional<OutputFormat>& format, bool may_reason,
                                           const ServedModel& model) {
  GrammarBuilder builder;
  ReplyGrammar reply(builder, model.tokenizer, prompt.call_format);
  bool has_tools = false;
  for (size_t index = 0; index < request.chat.tools.size(); ++index) {
    if (!may_call(request, request.chat.tools[index])) continue;
    blaming(request.tool_fields[index], [&] { reply.allow(request.chat.tools[index]); });
    has_tools = true;
  }

  for (const std::string& line : builder.skipped_keywords()) log_debug("in a tool's schema: {}", line);

  GrammarPart root{};
  if (request.tool_choice == ToolChoice::kRequired) {
    root = reply.calls(request.parallel_calls);
  } else if (!format) {
    root = reply.text_or_calls(request.parallel_calls);
  } else {
    root = reply.answer(format->add_to(builder, model.tokenizer));
    // A client's own grammar says for itself whether there may be calls.
    if (has_tools && format->kind != OutputFormat::Kind::kGbnf)
      root = builder.choice({root, reply.calls(request.parallel_calls)});
  }
  if (may_reason) root = reply.after_reasoning(root, prompt.markers, prompt.reasoning == Reasoning::kOpen);
  // SentencePiece puts a space in front of the prefill's tokens.
  if (!prompt.prefill.empty()) root = builder.sequence({builder.optional(builder.literal(" ")), root});
  return blaming(format ? format->source.path() : "tools",
                 [&] { return model.grammars.compile(builder, root); });
}

std::vector<Token> prefill_within(const std::shared_ptr<const Grammar>& grammar, const ChatPrompt& prompt,
                                  const ServedModel& model) {
  const std::vector<Token> tokens = model.tokenizer.encode(prompt.prefill, {.add_bos = false});
  GrammarMatcher matcher(grammar, {});
  if (!std::ranges::all_of(tokens, [&](Token token) { return matcher.accept(token); }))
    fail("the assistant's last message can't start a reply in the format or with the calls that you ask for");
  return tokens;
}

ReasoningBudget budget_for(const ChatRequest& request, const ChatPrompt& prompt, const ServedModel& model) {
  const ReasoningMarkers& markers = prompt.markers;
  ReplyParser parser(prompt.reply_options());
  parser.push(prompt.prefill.str());
  if (parser.in_answer()) return {};
  std::string closing = fmt::format("\n{}", markers.closing);
  if (prompt.call_format == CallFormat::kHarmony)
    closing =
        fmt::format("{}{}", harmony::kNextMessage, request.chat.tools.empty() ? harmony::kAnswerHeader : "");
  return {.max_tokens = most_reasoning(request),
          .opening = std::string(parser.in_reasoning() ? "" : markers.opening),
          .closing = std::string(markers.closing),
          .closing_tokens = model.tokenizer.encode(closing, {.add_bos = false})};
}

GenerationRequest complete(GenerationRequest generation, const ChatRequest& request, const ChatPrompt& prompt,
                           const std::vector<Token>& tokens, const ServedModel& model) {
  generation.prompts = {tokens};
  generation.prompt_field = request.messages_field;
  check_size(generation, model);
  Request& each = generation.each;
  each.checkpoints = model.chat_format->checkpoints_in(generation.prompts[0], request.chat);
  each.shown_tokens =
      marker_tokens(model.tokenizer, prompt.markers,
                    request.chat.tools.empty() ? std::nullopt : std::optional(prompt.call_format));

  const bool requires_call = request.tool_choice == ToolChoice::kRequired;
  if (requires_call && generation.format && generation.format->kind == OutputFormat::Kind::kGbnf)
    generation.format->source.reject("can't be combined with a tool_choice that requires a call");
  // An answer of a fixed form must not start with markers that this model doesn't use.
  const bool is_fixed = requires_call || generation.format;
  const bool expects_reasoning = model.chat_format->reasons() && request.chat.thinking != false;
  const bool may_reason = prompt.reasoning == Reasoning::kOpen ||
                          (prompt.reasoning == Reasoning::kNotStarted && (expects_reasoning || !is_fixed));
  if (may_reason) each.reasoning = budget_for(request, prompt, model);
  if (is_fixed || restricts_calls(request, prompt)) {
    each.grammar = grammar_for(request, prompt, generation.format, may_reason, model);
    each.grammar_prefix =
        blaming(request.messages_field, [&] { return prefill_within(each.grammar, prompt, model); });
  }
  return generation;
}

}  // namespace

ChatRequest::ChatRequest(const ChatDefaults& defaults)
    : reasoning_budget(defaults.reasoning_budget), reasoning_in_content(defaults.reasoning_in_content) {
  chat.thinking = defaults.thinking;
  if (defaults.variables) chat.variables.push_back(defaults.variables);
}

void ChatRequest::set_reasoning_effort(const std::string& effort, const ChatFormat& format) {
  chat.thinking = effort != "none";
  chat.reasoning_effort = effort;
  if (format.takes_reasoning_effort()) return;
  if (effort == "minimal") reasoning_budget = 128;
  if (effort == "low") reasoning_budget = 1024;
  if (effort == "medium") reasoning_budget = 8192;
}

const ChatFormat& chat_format_of(const ServedModel& model) {
  if (model.model.program().pooling != Pooling::kNone)
    reject("model", "this is an embedding model, which can't chat; use it through /v1/embeddings");
  if (!model.chat_format) {
    reject("messages",
           "the model has no chat template; use /v1/completions, or serve it with --chat-template-file FILE");
  }
  return *model.chat_format;
}

ChatPrompt prompt_for(const ChatRequest& request, const ServedModel& model) {
  return blaming(request.messages_field, [&] { return chat_format_of(model).prompt_for(request.chat); });
}

int count_prompt_tokens(const ChatRequest& request, const ServedModel& model) {
  return static_cast<int>(model.tokenizer.encode(prompt_for(request, model).text).size());
}

ChatGeneration::ChatGeneration(ServedModel& model, ChatRequest request, GenerationRequest generation,
                               Exchange& exchange)
    : request_(std::move(request)),
      prompt_(prompt_for(request_, model)),
      prompt_tokens_(encode_prompt(prompt_.text, request_.messages_field, model)),
      callable_(callable_tools(request_)),
      // A template would refuse Harmony's own markers if the client sent them back.
      markers_(model.chat_format->is_harmony() ? ReasoningMarkers() : prompt_.markers),
      has_format_(generation.format && generation.format->kind != OutputFormat::Kind::kGbnf),
      generation_(model, complete(std::move(generation), request_, prompt_, prompt_tokens_, model),
                  exchange) {}

void ChatGeneration::run(const std::function<void(int choice, const ChatEvent&)>& on_event) {
  // The grammar takes JSON without a marker for an answer, so it hasn't checked that as a call.
  const bool bare_json = prompt_.call_format == CallFormat::kLlama3 ||
                         (!has_format_ && std::ranges::none_of(callable_, &Tool::strict));
  ReplyOptions options = prompt_.reply_options();
  options.calls = {prompt_.call_format, callable_, request_.parallel_calls, bare_json};
  Choice first{ReplyParser(options)};
  const std::string& prefill = prompt_.prefill.str();
  first.pending = request_.echo_prefill ? first.parser.push(prefill) : first.parser.prefill(prefill);
  first.shows_open_reasoning = !request_.echo_prefill && !prefill.empty() && first.parser.in_reasoning();

  std::vector<Choice> choices(generation_.size(), first);
  generation_.run([&](int index, const Event& event) { on_event(index, read(choices[index], event)); });
}

ChatEvent ChatGeneration::read(Choice& choice, const Event& event) const {
  ChatEvent result{.parts = std::exchange(choice.pending, {}), .source = event};
  const auto add = [&](const ReplyParts& parts) {
    for (const ReplyPart& part : parts) append_part(result.parts, part.kind, part.text);
  };
  add(choice.parser.push(event.text));
  const bool stopped = event.outcome && event.outcome->reason == Outcome::Reason::kStop;
  if (event.outcome)
    add(choice.parser.finish(stopped && !event.outcome->stop_string ? ReplyEnd::kFinished
                                                                    : ReplyEnd::kCutOff));

  if (std::ranges::count(result.parts, Kind::kCall, &ReplyPart::kind) != 0) choice.has_calls = true;
  if (request_.reasoning_in_content)
    result.parts = move_reasoning_into_content(choice, result.parts, stopped);
  if (event.outcome) result.finish = ChatEvent::Finish::kLength;
  if (stopped) result.finish = choice.has_calls ? ChatEvent::Finish::kCalls : ChatEvent::Finish::kStop;
  return result;
}

ReplyParts ChatGeneration::move_reasoning_into_content(Choice& choice, const ReplyParts& parts,
                                                       bool finished) const {
  ReplyParts moved;
  const auto show = [&](bool open) {
    if (std::exchange(choice.shows_open_reasoning, open) == open) return;
    append_part(moved, Kind::kContent,
                open ? fmt::format("{}\n", markers_.opening) : fmt::format("\n{}\n\n", markers_.closing));
  };
  for (const ReplyPart& part : parts) {
    show(part.kind == Kind::kReasoning);
    append_part(moved, part.kind == Kind::kReasoning ? Kind::kContent : part.kind, part.text);
  }
  if (finished) show(false);
  return moved;
}

}  // namespace ruddle::server
