#include "server/chat_fields.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

namespace ruddle::server {
namespace {

using Role = ChatMessage::Role;
using ToolChoice = ChatRequest::ToolChoice;

constexpr size_t kMaxTools = 1024;
// A function's result names no call, but templates match the two by an id.
constexpr std::string_view kLegacyCallId = "function0";

void require_object(const Field& field) {
  if (!field.is_object()) field.reject("must be an object");
}

void require_function_type(const Field& object) {
  require_object(object);
  if (object["type"].string("function") != "function")
    object["type"].reject("only \"function\" is supported; describe the tool as a function");
}

std::string read_content(const Field& content) {
  if (!content || content.is_string()) return content.string("");
  if (!content.is_array()) content.reject("must be a string or an array of text parts");
  std::string text;
  for (const Field& part : content.items()) {
    require_object(part);
    const std::string& type = part["type"].string();
    if (type != "text" && type != "refusal") part["type"].reject("only text is supported; remove this part");
    part.ignore({"cache_control", "prompt_cache_breakpoint"});
    if (!text.empty()) text += '\n';
    text += part[type].string();
  }
  return text;
}

ToolCall read_call(std::string id, const Field& function) {
  const Field arguments = function["arguments"];
  function.ignore({"parsed_arguments"});
  return {std::move(id), function["name"].string(),
          arguments.is_object() ? arguments.json().dump() : arguments.string("")};
}

void read_assistant_fields(const Field& field, ChatMessage& message) {
  field["audio"].unsupported("Ruddle has no audio");
  field.ignore({"annotations", "parsed"});
  if (message.content.empty()) message.content = field["refusal"].string("");
  message.reasoning = field.any_of({"reasoning_content", "reasoning"}).string("");
  for (const Field& call : field["tool_calls"].items()) {
    require_function_type(call);
    call.ignore({"index"});
    message.calls.push_back(read_call(call["id"].string(""), call["function"]));
  }
  if (const Field function = field["function_call"])
    message.calls.push_back(read_call(std::string(kLegacyCallId), function));
}

ChatMessage read_message(const Field& field) {
  require_object(field);
  const std::string role =
      field["role"].choice({"system", "developer", "user", "assistant", "tool", "function"});
  if (!field["content"] && role != "assistant" && role != "tool" && role != "function")
    field["content"].reject("is missing; give a string or an array of text parts");
  ChatMessage message{.content = read_content(field["content"]), .name = field["name"].string("")};
  if (role == "assistant") {
    message.role = Role::kAssistant;
    read_assistant_fields(field, message);
  } else if (role == "tool" || role == "function") {
    message.role = Role::kTool;
    message.call_id = field["tool_call_id"].string(role == "function" ? kLegacyCallId : "");
  } else if (role != "user") {
    message.role = Role::kSystem;
  }
  return message;
}

Chat::Ending read_ending(const Field& body, const ChatMessage& last, const ChatDefaults& defaults) {
  const bool can_continue = last.role == Role::kAssistant && last.calls.empty();
  const Field continues = body["continue_final_message"];
  const Field opens_turn = body["add_generation_prompt"];
  if (continues.boolean(false)) {
    if (!can_continue) continues.reject("needs a last message from the assistant, without tool calls");
    if (opens_turn.boolean(false)) continues.reject("can't be true together with add_generation_prompt");
    return Chat::Ending::kPrefill;
  }
  if (!opens_turn.boolean(true)) return Chat::Ending::kClosed;
  return can_continue && continues.boolean(!defaults.no_prefill) ? Chat::Ending::kPrefill
                                                                 : Chat::Ending::kNewTurn;
}

// OpenAI shows the model what a format is for.
void add_format_description(const Field& format, ChatMessages& messages) {
  if (!format.is_object() || !format["json_schema"].is_object()) return;
  const std::string description = format["json_schema"]["description"].string("");
  if (description.empty()) return;
  messages.insert(std::ranges::find_if(messages, [](const auto& each) { return each.role != Role::kSystem; }),
                  {Role::kSystem, "Answer in JSON. The answer is for this purpose: " + description});
}

void add_default_messages(const ChatDefaults& defaults, ChatMessages& messages) {
  const auto first_turn =
      std::ranges::find_if(messages, [](const auto& each) { return each.role != Role::kSystem; });
  const bool has_system_prompt = first_turn != messages.begin();
  messages.insert(first_turn, defaults.opening_messages.begin(), defaults.opening_messages.end());
  if (defaults.system_prompt && !has_system_prompt)
    messages.insert(messages.begin(), {Role::kSystem, *defaults.system_prompt});
}

void add_tool(const Field& function, ChatRequest& request) {
  require_object(function);
  const Field name = function["name"];
  if (!is_tool_name(name.string()))
    name.reject("must have 1 to 256 characters, and no white space, quotes, commas, backslashes or brackets");
  if (find_tool(request.chat.tools, name.string()) != nullptr) name.reject("is the name of an earlier tool");
  const Field parameters = function["parameters"];
  const Json& schema = parameters.json();
  if (parameters && (!schema.is_object() || schema.value("type", Json("object")) != "object"))
    parameters.reject("must be the JSON schema of an object");
  request.chat.tools.emplace_back(name.string(), function["description"].string(""), schema,
                                  function["strict"].boolean(false));
  request.tool_fields.push_back(parameters.path());
}

void allow_tool(const Field& function, ChatRequest& request) {
  const Field name = function["name"];
  if (find_tool(request.chat.tools, name.string()) == nullptr)
    name.reject("names none of the request's tools");
  request.allowed_tools->push_back(name.string());
}

void read_tool_choice(const Field& choice, bool is_legacy, ChatRequest& request) {
  std::string mode = "required";
  if (!choice.is_object()) {
    mode = choice.choice({"none", "auto", "required"}, "auto");
  } else if (!is_legacy && choice["type"].string("") == "allowed_tools") {
    mode = choice["allowed_tools"]["mode"].choice({"auto", "required"});
    request.allowed_tools.emplace();
    for (const Field& tool : choice["allowed_tools"]["tools"].items()) {
      require_function_type(tool);
      allow_tool(tool["function"], request);
    }
  } else {
    require_function_type(choice);
    request.allowed_tools.emplace();
    allow_tool(is_legacy ? choice : choice["function"], request);
    request.parallel_calls = false;
  }
  if (mode == "none") request.tool_choice = ToolChoice::kNone;
  if (mode != "required") return;
  request.tool_choice = ToolChoice::kRequired;
  if (request.allowed_tools ? request.allowed_tools->empty() : request.chat.tools.empty())
    choice.reject("requires a call, but there is no tool to call");
}

void read_tools(const Field& body, ChatRequest& request) {
  const bool is_legacy = uses_legacy_functions(body);
  if (is_legacy && !body["tools"].items().empty()) body["functions"].reject("can't be combined with tools");
  const Field list = body[is_legacy ? "functions" : "tools"];
  const std::vector<Field> tools = list.items();
  if (tools.size() > kMaxTools)
    list.reject(fmt::format("has {} items; the limit is {}", tools.size(), kMaxTools));
  for (const Field& tool : tools) {
    require_function_type(tool);
    tool.ignore({"cache_control"});
    add_tool(is_legacy ? tool : tool["function"], request);
  }
  request.parallel_calls = body["parallel_tool_calls"].boolean(true) && !is_legacy;

  const Field choice = body.any_of({"tool_choice", "function_call"});
  read_tool_choice(choice, choice.path() == "function_call", request);
}

void read_reasoning(const Field& body, const ChatFormat& format, ChatRequest& request) {
  const Field group = body["reasoning"];
  for (const Field& effort : {group["effort"], body["reasoning_effort"]}) {
    if (!effort) continue;
    request.set_reasoning_effort(effort.choice({"none", "minimal", "low", "medium", "high", "xhigh", "max"}),
                                 format);
  }
  for (const Field& budget :
       {group["max_tokens"], body.any_of({"reasoning_budget", "reasoning_budget_tokens",
                                          "thinking_budget_tokens", "thinking_token_budget"})}) {
    if (!budget) continue;
    const int tokens = static_cast<int>(budget.integer(-1, kUnlimited));
    request.reasoning_budget = tokens < 0 ? kUnlimited : tokens;
  }
  const Field variables = body["chat_template_kwargs"];
  for (const Field& enabled :
       {group["enabled"], body["enable_thinking"], variables["thinking"], variables["enable_thinking"]}) {
    if (enabled) request.chat.thinking = enabled.boolean();
  }
  if (request.reasoning_budget == 0) request.chat.thinking = false;
  if (const Field place = body["reasoning_format"])
    request.reasoning_in_content = place.choice({"auto", "deepseek", "none"}) == "none";
}

void read_variables(const Field& variables, Chat& chat) {
  if (!variables) return;
  require_object(variables);
  for (const std::string_view name : {"messages", "tools", "add_generation_prompt"}) {
    if (variables[name]) variables[name].reject("is a field of the request itself; move it there");
  }
  chat.variables.push_back(std::make_shared<const Json>(variables.json()));
}

}  // namespace

std::shared_ptr<const Json> parse_template_variables(std::string_view text) {
  return std::make_shared<const Json>(Field::parse(text).json());
}

bool uses_legacy_functions(const Field& body) { return !body["functions"].items().empty(); }

ChatRequest read_chat_fields(const Field& body, const ServedModel& model) {
  const ChatFormat& format = chat_format_of(model);
  ChatRequest request(model.options.chat);
  Chat& chat = request.chat;
  for (const Field& message : body["messages"].items()) chat.messages.push_back(read_message(message));
  if (chat.messages.empty()) body["messages"].reject("must be an array of at least one message");
  chat.ending = read_ending(body, chat.messages.back(), model.options.chat);
  request.echo_prefill = body["echo"].boolean(false);
  add_default_messages(model.options.chat, chat.messages);
  add_format_description(body["response_format"], chat.messages);

  body["chat_template"].unsupported("a request can't change the template; use --chat-template-file");
  read_variables(body["chat_template_kwargs"], chat);
  read_tools(body, request);
  read_reasoning(body, format, request);
  return request;
}

}  // namespace ruddle::server
