// How model families mark reasoning and tool calls in their replies.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ruddle {

struct ReasoningMarkers {
  std::string_view opening = "<think>";
  std::string_view closing = "</think>";
};

// Those that a chat template's source mentions.
std::optional<ReasoningMarkers> find_reasoning_markers(std::string_view template_source);

enum class CallFormat {
  kHermes,
  kQwenXml,
  kGlm,
  kLlama3,
  kMistralList,
  kMistralArgs,
  kDeepSeekV3,
  kDeepSeekV31,
};

// A format as its template writes it:
//   list_opening  call (separator call)*  list_closing
// where a call is
//   before_name  NAME  after_name  ARGUMENTS  after_arguments
// The parser accepts more than this, such as other white space.
struct CallSyntax {
  // Arguments that aren't a JSON object: before_key KEY after_key VALUE after_value, for each.
  struct ParameterTags {
    std::string_view before_key;
    std::string_view after_key;
    std::string_view after_value;
  };

  CallFormat format;
  std::string_view name;
  std::string_view list_opening;
  std::string_view before_name;
  std::string_view after_name;
  std::string_view after_arguments;
  std::string_view separator;
  std::string_view list_closing;
  std::optional<ParameterTags> parameters;
  // Each may start a call in the middle of text. The template's own comes first.
  std::vector<std::string_view> openers;
  // What may follow a call's arguments, in this order. Models leave any of them out.
  std::vector<std::string_view> closers;
  // The remaining markers that a vocabulary may have as control tokens.
  std::vector<std::string_view> inner_markers;
};

const CallSyntax& syntax_of(CallFormat format);

// The format in which `text`, rendered by a template, calls the tool `name` with the argument `key`.
std::optional<CallFormat> find_call_format(std::string_view text, std::string_view name,
                                           std::string_view key);

// One call in a format whose arguments are JSON.
std::string write_call(CallFormat format, std::string_view name, std::string_view arguments);

}  // namespace ruddle
