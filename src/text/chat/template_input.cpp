#include "text/chat/template_input.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/strings.h"
#include "text/reply/lookahead.h"

namespace ruddle {
namespace {

using Json = nlohmann::ordered_json;

// Templates refuse values that nest much deeper, and copying one recurses.
constexpr int kDeepestArguments = 100;
// Keeping an object's members in order takes quadratic time.
constexpr int kMostMembers = 10'000;

bool is_too_complex(std::string_view json) {
  JsonExtent extent;
  int members = 0;
  return std::ranges::any_of(json, [&](char c) {
    extent.push(c);
    if (c == ':' && !extent.in_string()) ++members;
    return extent.depth() > kDeepestArguments || members > kMostMembers;
  });
}

// Templates need an object, but clients also send back the calls that a model wrote badly.
Json arguments_object(const std::string& text) {
  if (trimmed(text).empty()) return Json::object();
  Json arguments = is_too_complex(text) ? Json() : Json::parse(text, nullptr, false);
  if (arguments.is_object()) return arguments;
  return {{"arguments", text}};
}

Json call_json(const ToolCall& call, const TemplateTraits& traits) {
  Json arguments = traits.needs_arguments_text ? Json(call.arguments) : arguments_object(call.arguments);
  return {{"id", call.id},
          {"type", "function"},
          {"function", {{"name", call.name}, {"arguments", std::move(arguments)}}}};
}

Json message_json(const ChatMessage& message, const TemplateTraits& traits) {
  constexpr std::array<const char*, 4> kRoles = {"system", "user", "assistant", "tool"};
  Json json = {{"role", kRoles[static_cast<size_t>(message.role)]}, {"content", message.content}};
  if (!message.name.empty()) json["name"] = message.name;
  if (!message.reasoning.empty() && traits.needs_reasoning_part) {
    json["content"] = {{{"type", "thinking"}, {"thinking", message.reasoning}},
                       {{"type", "text"}, {"text", message.content}}};
  } else if (!message.reasoning.empty()) {
    json["reasoning_content"] = message.reasoning;
  }
  if (message.role == ChatMessage::Role::kTool) json["tool_call_id"] = message.call_id;
  for (const ToolCall& call : message.calls) json["tool_calls"].push_back(call_json(call, traits));
  if (!message.calls.empty() && message.content.empty() && traits.needs_null_content)
    json["content"] = nullptr;
  return json;
}

Json tool_json(const Tool& tool) {
  return {
      {"type", "function"},
      {"function", {{"name", tool.name}, {"description", tool.description}, {"parameters", *tool.schema}}}};
}

// gpt-oss's template appends the default of a choice as it is, which works only for a string.
void spell_out_defaults(Json& schema) {
  if (!schema.contains("properties")) return;
  for (Json& parameter : schema["properties"]) {
    const bool is_choice = parameter.contains("enum") || parameter.contains("oneOf");
    if (is_choice && parameter.contains("default") && !parameter["default"].is_string())
      parameter["default"] = parameter["default"].dump();
  }
}

Json variables_json(const Chat& chat) {
  Json variables = Json::object();
  for (const auto& more : chat.variables) variables.update(*more);
  if (chat.thinking) {
    variables["enable_thinking"] = *chat.thinking;
    variables["thinking"] = *chat.thinking;
  }
  if (!chat.reasoning_effort.empty()) variables["reasoning_effort"] = chat.reasoning_effort;
  return variables;
}

}  // namespace

MarkedText render_chat(const ChatTemplate& chat_template, const TemplateTraits& traits,
                       const ChatMessages& messages, const Chat& chat) {
  Json message_list = Json::array();
  for (const ChatMessage& message : messages) message_list.push_back(message_json(message, traits));
  Json tools = Json::array();
  if (traits.lists_tools) {
    for (const Tool& tool : chat.tools) tools.push_back(tool_json(tool));
  }
  if (traits.calls == CallFormat::kHarmony) {
    for (Json& tool : tools) spell_out_defaults(tool["function"]["parameters"]);
  }
  const Json variables = variables_json(chat);
  return chat_template.render(message_list, {.add_generation_prompt = chat.ending != Chat::Ending::kClosed,
                                             .tools = &tools,
                                             .variables = &variables,
                                             .keep_empty_tools = traits.needs_tool_list});
}

std::string tool_as_json(const Tool& tool) { return tool_json(tool).dump(); }

}  // namespace ruddle
