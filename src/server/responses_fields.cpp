#include "server/responses_fields.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>
#include <utility>

#include "base/printable.h"
#include "server/chat_parts.h"
#include "server/content_blocks.h"

namespace ruddle::server {
namespace {

using Role = ChatMessage::Role;

std::string read_text(const Field& content, bool in_result) {
  if (content.is_string()) return content.string();
  if (!content.is_array()) content.reject("must be a string or an array of text parts");
  std::string text;
  for (const Field& part : content.items()) {
    const std::string& type = part["type"].string();
    part.ignore({"annotations", "logprobs", "parsed", "prompt_cache_breakpoint"});
    if (type == "text" || type.ends_with("_text") || type == "refusal") {
      append_paragraph(text, part[type == "refusal" ? "refusal" : "text"].string());
    } else {
      part.json();
      append_paragraph(text, refuse_media(part["type"], in_result));
    }
  }
  return text;
}

// Clients keep different ones of the three.
std::string read_reasoning(const Field& item) {
  item.ignore({"content", "encrypted_content", "summary"});
  std::string text = item["content"] ? read_text(item["content"], false) : "";
  if (text.empty()) text = unseal_reasoning(item["encrypted_content"].string(""));
  if (text.empty() && item["summary"]) text = read_text(item["summary"], false);
  return text;
}

void add_message(const Field& item, ChatMessages& messages) {
  const std::string role = item["role"].choice({"system", "developer", "user", "assistant"});
  item.ignore({"phase"});
  std::string text = read_text(item["content"], false);
  if (role == "assistant") return append_paragraph(turn_of(Role::kAssistant, messages).content, text);
  messages.push_back({role == "user" ? Role::kUser : Role::kSystem, std::move(text)});
}

ToolCall read_call(const Field& item, const std::string& type) {
  item.ignore({"caller", "execution", "parsed_arguments"});
  const std::string id = item["call_id"].string("");
  if (type == "tool_search_call") return {id, std::string(kToolSearch), read_arguments(item["arguments"])};
  return {
      id, function_name_of(item),
      type == "function_call" ? item["arguments"].string("") : arguments_for_input(item["input"].string())};
}

std::string type_of(const Field& item) {
  return item["type"].string(item["role"] || !item["id"] ? "message" : "item_reference");
}

Field stored_item(const Field& id, ResponseStore& store) {
  const ResponseStore::Entry response = store.find_by_item(id.string());
  if (!response) throw not_stored(404, id.string(), id.path());
  const auto index = std::ranges::find(response->item_ids, id.string()) - response->item_ids.begin();
  return Field::parse(response->json)["output"].items()[index];
}

Conversation read_conversation(const Field& body, ResponseStore& store) {
  Conversation conversation;
  if (const Field id = body["previous_response_id"]) {
    const ResponseStore::Entry previous = store.find(id.string());
    if (!previous) throw not_stored(400, id.string(), id.path(), "previous_response_not_found");
    conversation = {previous->messages, Field::parse(previous->added_tools)["tools"].items()};
  }
  const Field input = body["input"];
  if (input.is_string()) {
    conversation.messages.push_back({Role::kUser, input.string()});
    return conversation;
  }
  // Or a short request could stand for a prompt of any size.
  std::set<std::string> referenced;
  for (const Field& item : input.items()) {
    const bool is_reference = type_of(item) == "item_reference";
    if (is_reference && !referenced.insert(item["id"].string()).second)
      item["id"].reject("is the id of an earlier item");
    conversation.add(is_reference ? stored_item(item["id"], store) : item);
  }
  if (conversation.messages.empty()) input.reject("must be a string, or an array with at least one message");
  return conversation;
}

// An agent that retries may end with an item that the model had finished, and doesn't want that continued.
bool ends_in_prefill(const Field& input) {
  if (!input.is_array() || input.items().empty()) return false;
  const Field last = input.items().back();
  return last["status"].string(last["content"].is_string() ? "incomplete" : "completed") != "completed";
}

void read_text_options(const Field& text, ResponsesRequest& request) {
  ChatMessages& messages = request.chat.chat.messages;
  if (const std::string length = text["verbosity"].choice({"low", "medium", "high"}, "medium");
      length != "medium")
    add_instruction(length == "low" ? "Keep your answers brief." : "Give thorough answers.", messages);

  const Field format = text["format"];
  if (!format) return;
  const std::string type = format["type"].choice({"text", "json_object", "json_schema"});
  std::optional<OutputFormat>& output = request.generation.format;
  if (type == "json_object" && !output) output = OutputFormat{OutputFormat::Kind::kJsonObject, format};
  if (type != "json_schema") return;
  format.ignore({"name"});
  set_output_schema(format["schema"],
                    format["strict"].boolean(true) ? SchemaMode::kStrict : SchemaMode::kLenient, output);
  add_format_description(format, messages);
}

// What else may be included belongs to tools and inputs that never occur here.
void read_included(const Field& body, ResponsesRequest& request) {
  constexpr std::string_view kNoLogprobs = "only /v1/chat/completions gives logprobs";
  body["top_logprobs"].unsupported(kNoLogprobs, {"0"});
  for (const Field& name : body["include"].items()) {
    if (name.string() == "message.output_text.logprobs") name.reject(kNoLogprobs);
    if (name.string() == "reasoning.encrypted_content") request.seals_reasoning = true;
  }
}

void check_hosted_features(const Field& body) {
  body["background"].unsupported("keep the request open instead", {"false"});
  body["context_management"].unsupported("shorten the input in the client", {"[]"});
  body["conversation"].unsupported("Ruddle keeps no conversations; use previous_response_id");
  body["moderation"].unsupported("Ruddle has no moderation model");
  body["prompt"].unsupported("Ruddle keeps no prompts; use instructions");
  // With "auto" too, a prompt that doesn't fit is an error.
  body["truncation"].choice({"auto", "disabled"}, "disabled");
  body["metadata"].members();
  body["reasoning"].ignore({"context", "generate_summary", "summary"});
  body.ignore({"client_metadata", "max_tool_calls", "prompt_cache_key", "prompt_cache_options",
               "prompt_cache_retention", "safety_identifier", "service_tier"});
}

}  // namespace

// The items of one reply, in whatever order, make one message.
void Conversation::add(const Field& item) {
  const std::string type = type_of(item);
  item.ignore({"id", "status"});
  if (type == "message") {
    add_message(item, messages);
  } else if (type == "reasoning") {
    if (const std::string text = read_reasoning(item); !text.empty())
      append_paragraph(turn_of(Role::kAssistant, messages).reasoning, text);
  } else if (type == "function_call" || type == "custom_tool_call" || type == "tool_search_call") {
    turn_of(Role::kAssistant, messages).calls.push_back(read_call(item, type));
  } else if (type == "function_call_output" || type == "custom_tool_call_output") {
    item.ignore({"caller", "name", "namespace"});
    messages.push_back({.role = Role::kTool,
                        .content = read_text(item["output"], true),
                        .call_id = item["call_id"].string("")});
  } else if (type == "tool_search_output" || type == "additional_tools") {
    item.ignore({"execution", "role"});
    std::string names;
    for (const Field& tool : tools_in(item["tools"])) {
      added_tools.push_back(tool);
      names += (names.empty() ? "" : ", ") + tool["name"].string("");
    }
    if (type == "additional_tools") return;
    messages.push_back({.role = Role::kTool,
                        .content = names.empty() ? "No tools were found." : "Added to your tools: " + names,
                        .call_id = item["call_id"].string("")});
  } else {
    item["type"].reject(
        fmt::format("only OpenAI's service can read an item of type {}; remove it", printable(type, 64)));
  }
}

ResponsesRequest read_responses_fields(const Field& body, const ServedModel& model, ResponseStore& store) {
  const ChatFormat& format = chat_format_of(model);
  const ChatDefaults& defaults = model.options.chat;
  check_hosted_features(body);
  ResponsesRequest request{ChatRequest(defaults), read_single_generation(body, model),
                           read_conversation(body, store)};
  request.chat.messages_field = "input";
  int& max_tokens = request.generation.each.max_tokens;
  max_tokens = static_cast<int>(body["max_output_tokens"].integer(0, kUnlimited, max_tokens));
  request.stores = body["store"].boolean(true);
  read_included(body, request);

  Chat& chat = request.chat.chat;
  chat.messages = request.conversation.messages;
  chat.ending =
      read_ending(body, chat.messages.back(), !defaults.no_prefill && ends_in_prefill(body["input"]));
  if (std::string instructions = body["instructions"].string(""); !instructions.empty())
    chat.messages.insert(chat.messages.begin(), {Role::kSystem, std::move(instructions)});
  add_default_messages(defaults, chat.messages);
  read_text_options(body["text"], request);
  request.tools = read_response_tools(body, request.conversation.added_tools, request.chat);
  read_template_fields(body, format, request.chat);
  return request;
}

ApiError not_stored(int status, const std::string& id, const std::string& field, std::string code) {
  return {
      status,
      fmt::format("{}: '{}' was not found. The server keeps only recent responses, and none past a restart; "
                  "send the whole conversation as input",
                  field, printable(id, 64)),
      field, std::move(code)};
}

}  // namespace ruddle::server
