#include "cli/chat_flags.h"

namespace ruddle::cli {
namespace {

std::shared_ptr<const server::Json> read_variables(std::string_view text) {
  try {
    return server::parse_template_variables(text);
  } catch (const Error&) {
    fail_usage(R"({} is not a JSON object; give one such as {{"enable_thinking": false}})", text);
  }
}

std::optional<bool> read_switch(std::string_view text) {
  if (text == "auto") return std::nullopt;
  if (text != "on" && text != "off") fail_usage("{} is not on, off or auto", text);
  return text == "on";
}

bool read_place_of_reasoning(std::string_view text) {
  if (text != "auto" && text != "deepseek" && text != "none")
    fail_usage("{} is not auto, deepseek or none", text);
  return text == "none";
}

}  // namespace

void add_chat_flags(CommandLine& line, server::ChatDefaults& defaults) {
  line.add("--chat-template-kwargs", defaults.variables, read_variables,
           "A JSON object of variables for the template");
  line.add("-rea,--reasoning", defaults.thinking, read_switch, "on, off, or auto to let the template decide");
  // Unlike a budget of 0, the switch leaves a request that turns it on room to think.
  const auto set_budget = [&defaults](std::string_view text) {
    const int tokens = IntWithin{-1}(text);
    defaults.reasoning_budget = tokens > 0 ? tokens : kUnlimited;
    if (tokens == 0) defaults.thinking = false;
  };
  line.add_handler("--reasoning-budget", set_budget, "Most tokens of reasoning; 0 is off, -1 no limit");
  line.add("--reasoning-format", defaults.reasoning_in_content, read_place_of_reasoning,
           "auto or deepseek for reasoning_content; none leaves reasoning in the content");
  line.add("--no-prefill-assistant", defaults.no_prefill,
           "Answer a last message from the assistant rather than continue it");
}

}  // namespace ruddle::cli
