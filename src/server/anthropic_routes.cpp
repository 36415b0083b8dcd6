// Anthropic's Messages, as Claude Code uses them.
#include <nlohmann/json.hpp>
#include <utility>

#include "server/anthropic_fields.h"
#include "server/content_blocks.h"
#include "server/routes.h"

namespace ruddle::server {
namespace {

using Kind = ReplyPart::Kind;

std::string_view error_type(int status) {
  if (status == 401) return "authentication_error";
  if (status == 403) return "permission_error";
  if (status == 404) return "not_found_error";
  if (status == 413) return "request_too_large";
  if (status == 503) return "overloaded_error";
  return status < 500 ? "invalid_request_error" : "api_error";
}

Json anthropic_error(const ApiError& error) {
  Json body = {{"type", error_type(error.status())}, {"message", error.what()}};
  // On this code Anthropic's tool runner goes on without a thread.
  if (error.field() == "thread") body["details"]["error_code"] = "thread_unsupported_request";
  return {{"type", "error"}, {"error", std::move(body)}};
}

// Here the input's tokens are those that weren't cached.
Json usage_of(const Outcome& outcome) {
  return {{"input_tokens", outcome.prompt_tokens - outcome.cached_tokens},
          {"cache_creation_input_tokens", 0},
          {"cache_read_input_tokens", outcome.cached_tokens},
          {"output_tokens", outcome.generated_tokens},
          {"output_tokens_details", {{"thinking_tokens", outcome.reasoning_tokens}}}};
}

class MessageWriter final : public BlockWriter {
 public:
  MessageWriter(Exchange& exchange, const MessagesRequest& request, const ServedModel& model)
      : BlockWriter(exchange),
        omits_thinking_(request.omits_thinking),
        max_tokens_(request.generation.each.max_tokens),
        message_{{"id", random_id("msg_")},     {"type", "message"},        {"role", "assistant"},
                 {"model", model.options.name}, {"content", Json::array()}, {"stop_reason", nullptr},
                 {"stop_sequence", nullptr}} {}

  // How much of the prompt was cached is known only at the end.
  void open_stream(int prompt_tokens) {
    exchange().open_events("event: ping\ndata: {\"type\":\"ping\"}\n\n");
    message_["usage"] = usage_of({.prompt_tokens = prompt_tokens});
    send("message_start", {{"message", message_}});
  }

 private:
  void send(std::string_view type, const Json& fields) const {
    if (!exchange().is_streaming()) return;
    Json event = {{"type", type}};
    event.update(fields);
    exchange().send_event(event, type);
  }

  void send_delta(std::string_view type, const std::string& key, const std::string& text) const {
    send("content_block_delta", {{"index", index_}, {"delta", {{"type", type}, {key, text}}}});
  }

  void open(const Block& block) override {
    if (block.kind == Kind::kReasoning) {
      block_ = {{"type", "thinking"}, {"thinking", ""}, {"signature", ""}};
    } else if (block.kind == Kind::kContent) {
      block_ = {{"type", "text"}, {"text", ""}};
    } else {
      block_ = {
          {"type", "tool_use"}, {"id", random_id("toolu_")}, {"name", block.tool}, {"input", Json::object()}};
    }
    send("content_block_start", {{"index", index_}, {"content_block", block_}});
  }

  void extend(const Block& block, const std::string& text) override {
    if (block.kind == Kind::kReasoning && !omits_thinking_) send_delta("thinking_delta", "thinking", text);
    if (block.kind == Kind::kContent) send_delta("text_delta", "text", text);
    if (block.kind == Kind::kCall) send_delta("input_json_delta", "partial_json", text);
  }

  void close(const Block& block, bool /*is_cut_off*/) override {
    if (block.kind == Kind::kReasoning) {
      // Some clients drop a block that has no signature.
      const std::string signature = seal_reasoning(omits_thinking_ ? block.text : "");
      block_.update({{"thinking", omits_thinking_ ? "" : block.text}, {"signature", signature}});
      send_delta("signature_delta", "signature", signature);
    }
    if (block.kind == Kind::kContent) block_["text"] = block.text;
    if (block.kind == Kind::kCall) block_["input"] = arguments_as_object(block.text);
    message_["content"].push_back(block_);
    send("content_block_stop", {{"index", index_++}});
  }

  std::string_view stop_reason(ChatEvent::Finish finish, const Outcome& outcome) const {
    if (finish == ChatEvent::Finish::kLength)
      return outcome.generated_tokens < max_tokens_ ? "model_context_window_exceeded" : "max_tokens";
    if (outcome.stop_string) return "stop_sequence";
    return finish == ChatEvent::Finish::kCalls ? "tool_use" : "end_turn";
  }

  void finish(ChatEvent::Finish finish, const Outcome& outcome) override {
    const Json ending = {{"stop_reason", stop_reason(finish, outcome)},
                         {"stop_sequence", outcome.stop_string ? Json(*outcome.stop_string) : Json()}};
    message_.update(ending);
    message_["usage"] = usage_of(outcome);
    if (!exchange().is_streaming()) return exchange().reply(message_);
    send("message_delta", {{"delta", ending}, {"usage", message_["usage"]}});
    send("message_stop", Json::object());
  }

  void report_failure(const ApiError& error) override { send("error", anthropic_error(error)); }

  const bool omits_thinking_;
  const int max_tokens_;
  Json message_;
  Json block_;
  int index_ = 0;
};

void create_message(Exchange& exchange, ServedModels& models) {
  const std::shared_ptr<ServedModel> model = models.find(exchange);
  MessagesRequest request = read_messages_fields(exchange.body(), *model);
  MessageWriter writer(exchange, request, *model);
  const bool streams = request.generation.stream;
  try {
    ChatGeneration chat(*model, std::move(request.chat), std::move(request.generation), exchange);
    if (streams) writer.open_stream(static_cast<int>(chat.prompt_tokens().size()));
    writer.write(chat);
  } catch (const PromptTooLong& error) {
    // On these words Claude Code compacts its history, by as much as the numbers say.
    throw ApiError(400, fmt::format("prompt is too long: {} tokens > {} maximum{}", error.tokens, error.room,
                                    error.is_exact ? "" : "; that count is a lower bound"));
  }
}

void count_tokens(Exchange& exchange, ServedModels& models) {
  const std::shared_ptr<ServedModel> model = models.find(exchange);
  const MessagesRequest request = read_messages_fields(exchange.body(), *model);
  exchange.reply({{"input_tokens", count_prompt_tokens(request.chat, *model)}});
}

}  // namespace

void add_anthropic_routes(Routes& routes) {
  routes.push_back({"POST", {"/v1/messages"}, create_message, false, anthropic_error});
  routes.push_back({"POST", {"/v1/messages/count_tokens"}, count_tokens, false, anthropic_error});
}

}  // namespace ruddle::server
