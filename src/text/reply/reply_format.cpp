#include "text/reply/reply_format.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

namespace ruddle {
namespace {

constexpr std::array<ReasoningMarkers, 6> kReasoningMarkers = {{
    {"<think>", "</think>"},
    {"[THINK]", "[/THINK]"},
    {"<seed:think>", "</seed:think>"},
    {"<thought>", "</thought>"},
    {"<|START_THINKING|>", "<|END_THINKING|>"},
    {"<|channel>thought", "<channel|>"},
}};

const std::vector<CallSyntax> kSyntaxes = {
    {.format = CallFormat::kHermes,
     .name = "Hermes",
     .before_name = "<tool_call>\n{\"name\": \"",
     .after_name = "\", \"arguments\": ",
     .after_arguments = "}\n</tool_call>",
     .separator = "\n",
     .openers = {"<tool_call>", "<function="},
     .closers = {"}", "}", "</function>", "</tool_call>"}},
    {.format = CallFormat::kQwenXml,
     .name = "Qwen XML",
     .before_name = "<tool_call>\n<function=",
     .after_name = ">\n",
     .after_arguments = "</function>\n</tool_call>",
     .separator = "\n",
     .parameters = {{"<parameter=", ">\n", "\n</parameter>\n"}},
     .openers = {"<tool_call>", "<function="},
     .closers = {"}", "}", "</function>", "</tool_call>"}},
    {.format = CallFormat::kGlm,
     .name = "GLM",
     .before_name = "<tool_call>",
     .after_arguments = "</tool_call>",
     .parameters = {{"<arg_key>", "</arg_key><arg_value>", "</arg_value>"}},
     .openers = {"<tool_call>"},
     .closers = {"</tool_call>"},
     .inner_markers = {"<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>"}},
    {.format = CallFormat::kLlama3,
     .name = "Llama 3",
     .before_name = "{\"name\": \"",
     .after_name = "\", \"parameters\": ",
     .after_arguments = "}",
     .separator = "; ",
     .openers = {"<|python_tag|>", "<function="},
     .closers = {"}", "}", "</function>", ";"}},
    {.format = CallFormat::kMistralList,
     .name = "Mistral (list)",
     .list_opening = "[TOOL_CALLS][",
     .before_name = "{\"name\": \"",
     .after_name = "\", \"arguments\": ",
     .after_arguments = "}",
     .separator = ", ",
     .list_closing = "]",
     .openers = {"[TOOL_CALLS]"},
     .closers = {"}", "]"}},
    {.format = CallFormat::kMistralArgs,
     .name = "Mistral",
     .before_name = "[TOOL_CALLS]",
     .after_name = "[ARGS]",
     .openers = {"[TOOL_CALLS]"},
     .closers = {"}", "]"},
     .inner_markers = {"[CALL_ID]", "[ARGS]"}},
    {.format = CallFormat::kDeepSeekV3,
     .name = "DeepSeek V3",
     .list_opening = "<｜tool▁calls▁begin｜>",
     .before_name = "<｜tool▁call▁begin｜>function<｜tool▁sep｜>",
     .after_name = "\n```json\n",
     .after_arguments = "\n```<｜tool▁call▁end｜>",
     .separator = "\n",
     .list_closing = "<｜tool▁calls▁end｜>",
     .openers = {"<｜tool▁calls▁begin｜>", "<｜tool▁call▁begin｜>"},
     .closers = {"```", "<｜tool▁call▁end｜>", "<｜tool▁calls▁end｜>"},
     .inner_markers = {"<｜tool▁sep｜>"}},
    {.format = CallFormat::kDeepSeekV31,
     .name = "DeepSeek V3.1",
     .list_opening = "<｜tool▁calls▁begin｜>",
     .before_name = "<｜tool▁call▁begin｜>",
     .after_name = "<｜tool▁sep｜>",
     .after_arguments = "<｜tool▁call▁end｜>",
     .list_closing = "<｜tool▁calls▁end｜>",
     .openers = {"<｜tool▁calls▁begin｜>", "<｜tool▁call▁begin｜>"},
     .closers = {"```", "<｜tool▁call▁end｜>", "<｜tool▁calls▁end｜>"},
     .inner_markers = {"<｜tool▁sep｜>"}},
};

std::string without_space(std::string_view text) {
  std::string kept(text);
  std::erase_if(kept, [](char c) { return c == ' ' || c == '\n'; });
  return kept;
}

}  // namespace

std::optional<ReasoningMarkers> find_reasoning_markers(std::string_view template_source) {
  for (const ReasoningMarkers& markers : kReasoningMarkers) {
    for (const std::string_view marker : {markers.opening, markers.closing})
      if (template_source.find(marker) != std::string_view::npos) return markers;
  }
  return std::nullopt;
}

const CallSyntax& syntax_of(CallFormat format) {
  return *std::ranges::find(kSyntaxes, format, &CallSyntax::format);
}

std::optional<CallFormat> find_call_format(std::string_view text, std::string_view name,
                                           std::string_view key) {
  const std::string rendered = without_space(text);
  const auto holds = [&](const std::string& part) {
    return rendered.find(without_space(part)) != std::string::npos;
  };
  for (const CallSyntax& syntax : kSyntaxes) {
    if (holds(fmt::format("{}{}{}{}{}{}", syntax.list_opening, syntax.before_name, name, syntax.after_name,
                          syntax.parameters ? syntax.parameters->before_key : "{\"", key)))
      return syntax.format;
  }
  if (holds(fmt::format("[TOOL_CALLS]{}[CALL_ID]", name)) && holds(fmt::format("[ARGS]{{\"{}", key)))
    return CallFormat::kMistralArgs;
  return std::nullopt;
}

std::string write_call(CallFormat format, std::string_view name, std::string_view arguments) {
  const CallSyntax& syntax = syntax_of(format);
  return fmt::format("{}{}{}{}{}", syntax.before_name, name, syntax.after_name, arguments,
                     syntax.after_arguments);
}

}  // namespace ruddle
