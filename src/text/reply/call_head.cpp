#include "text/reply/call_head.h"

#include <utility>

#include "base/strings.h"

namespace ruddle {
namespace {

using Arguments = CallHead::Arguments;
using Tools = std::span<const Tool>;

bool take_key(Lookahead& input, std::string_view quoted_key) {
  return input.take(quoted_key) && input.take(":");
}

bool skip_ignored_member(Lookahead& input) {
  return (take_key(input, "\"id\"") || take_key(input, "\"type\"")) && input.take_json();
}

// An object, or an object's text in a string.
std::optional<std::string> read_whole_arguments(Lookahead& input) {
  const std::optional<std::string_view> value = input.take_json();
  if (!value) return std::nullopt;
  const std::string text = unescape_json(*value).value_or(std::string(*value));
  if (text.empty() || text == "null") return "{}";
  return trimmed(text).starts_with('{') ? std::optional(text) : std::nullopt;
}

// {"name": NAME, "arguments": ...}, with the members in any order. Without a marker before it, an object that
// has only a name is more likely an answer than a call.
std::optional<CallHead> read_object_head(Lookahead& input, Tools tools, bool marked) {
  if (!input.take("{")) return std::nullopt;
  const Tool* tool = nullptr;
  std::optional<std::string> arguments;
  do {
    if (take_key(input, "\"name\"")) {
      tool = find_tool(tools, unescape_json(input.take_json().value_or("")).value_or(""));
      if (tool == nullptr) return std::nullopt;
    } else if (take_key(input, "\"arguments\"") || take_key(input, "\"parameters\"")) {
      if (tool != nullptr && input.sees("{")) return CallHead{tool};
      arguments = read_whole_arguments(input);
      if (!arguments) return std::nullopt;
    } else if (!skip_ignored_member(input)) {
      return std::nullopt;
    }
    if (tool != nullptr && arguments) return CallHead{tool, Arguments::kRead, std::move(*arguments)};
  } while (input.take(","));
  if (tool == nullptr || !marked || !input.sees("}")) return std::nullopt;
  return CallHead{tool, Arguments::kRead, "{}"};
}

std::optional<CallHead> if_json_follows(Lookahead& input, const Tool* tool) {
  if (tool == nullptr || !input.sees("{")) return std::nullopt;
  return CallHead{tool};
}

// Models trained on one of Hermes, Qwen XML and Llama 3 slip into the others, so each gets all three.
std::optional<CallHead> read_object_or_tag_head(Lookahead& input, std::string_view marker, Tools tools,
                                                bool bare_json) {
  const bool marked = input.take(marker);
  if (!input.take("<function="))
    return marked || bare_json ? read_object_head(input, tools, marked) : std::nullopt;
  const Tool* tool = find_tool(tools, input.take_word());
  if (tool == nullptr || !input.take(">")) return std::nullopt;
  if (input.sees("<parameter=") || input.sees("</function>"))
    return CallHead{tool, Arguments::kQwenParameters};
  return if_json_follows(input, tool);
}

std::optional<CallHead> read_glm_head(Lookahead& input, Tools tools) {
  if (!input.take("<tool_call>")) return std::nullopt;
  const Tool* tool = find_tool(tools, input.take_word());
  if (tool == nullptr || !(input.sees("<arg_key>") || input.sees("</tool_call>"))) return std::nullopt;
  return CallHead{tool, Arguments::kGlmParameters};
}

std::optional<CallHead> read_mistral_head(Lookahead& input, Tools tools, bool bare_json) {
  const bool marked = input.take("[TOOL_CALLS]");
  if (!marked && !bare_json) return std::nullopt;
  if (input.take("[") || input.sees("{")) return read_object_head(input, tools, marked);
  if (!marked) return std::nullopt;
  const Tool* tool = find_tool(tools, input.take_word());
  if (input.take("[CALL_ID]")) input.take_word();
  input.take("[ARGS]");
  return if_json_follows(input, tool);
}

std::optional<CallHead> read_phi_head(Lookahead& input, Tools tools, bool bare_json) {
  const bool marked = input.take("<|tool_call|>");
  input.take("[");
  return marked || bare_json ? read_object_head(input, tools, marked) : std::nullopt;
}

std::optional<CallHead> read_gemma_head(Lookahead& input, Tools tools) {
  if (!input.take("<|tool_call>")) return std::nullopt;
  input.take("call:");
  const Tool* tool = find_tool(tools, input.take_word());
  if (tool != nullptr && input.sees("<tool_call|>")) return CallHead{tool, Arguments::kRead, "{}"};
  if (tool == nullptr || !input.sees("{")) return std::nullopt;
  return CallHead{tool, Arguments::kGemmaObject};
}

std::optional<CallHead> read_deepseek_head(Lookahead& input, Tools tools) {
  const bool opens_list = input.take("<｜tool▁calls▁begin｜>");
  if (!input.take("<｜tool▁call▁begin｜>") && !opens_list) return std::nullopt;
  std::string_view name = input.take_word();
  if (!input.take("<｜tool▁sep｜>")) return std::nullopt;
  if (name == "function" && !input.sees("{")) name = input.take_word();
  if (input.take("```")) input.take("json");
  return if_json_follows(input, find_tool(tools, name));
}

}  // namespace

std::optional<CallHead> read_call_head(Lookahead& input, CallFormat format, Tools tools, bool bare_json) {
  switch (format) {
    case CallFormat::kHermes:
    case CallFormat::kQwenXml:
    case CallFormat::kLlama3:
      return read_object_or_tag_head(input, syntax_of(format).openers.front(), tools, bare_json);
    case CallFormat::kGlm:
    case CallFormat::kGlmLines:
      return read_glm_head(input, tools);
    case CallFormat::kMistralList:
    case CallFormat::kMistralArgs:
      return read_mistral_head(input, tools, bare_json);
    case CallFormat::kDeepSeekV3:
    case CallFormat::kDeepSeekV31:
      return read_deepseek_head(input, tools);
    case CallFormat::kPhi4:
      return read_phi_head(input, tools, bare_json);
    case CallFormat::kGemma4:
      return read_gemma_head(input, tools);
    case CallFormat::kHarmony:  // Its calls are messages of their own.
      break;
  }
  return std::nullopt;
}

bool skip_trailing_member(Lookahead& input) { return input.take(",") && skip_ignored_member(input); }

}  // namespace ruddle
