#include "text/chat/template_traits.h"

#include <initializer_list>
#include <nlohmann/json.hpp>
#include <string>
#include <utility>

#include "base/error.h"
#include "text/chat/template_input.h"

namespace ruddle {
namespace {

using Role = ChatMessage::Role;

const ChatMessage kSystem = {Role::kSystem, "ProbeSystem"};
const ChatMessage kLateSystem = {Role::kSystem, "ProbeLate"};
const ChatMessage kQuestion = {Role::kUser, "ProbeQuestion"};
const ChatMessage kFollowUp = {Role::kUser, "ProbeFollowUp"};
const ChatMessage kAnswer = {Role::kAssistant, "ProbeAnswer"};
const ToolCall kCall = {"probeid01", "probe_tool", R"({"probe_key": "ProbeFirstValue"})"};
const ToolCall kSecondCall = {"probeid02", "probe_tool", R"({"probe_key": "ProbeSecondValue"})"};
const ChatMessage kCalling = {.role = Role::kAssistant, .calls = {kCall}};
const ChatMessage kResult = {
    .role = Role::kTool, .content = "ProbeResult", .name = kCall.name, .call_id = kCall.id};

class Probe {
 public:
  Probe(const ChatTemplate& chat_template, bool with_tools) : template_(chat_template) {
    if (!with_tools) return;
    chat_.tools.emplace_back(kCall.name, "ProbeDescription", nlohmann::ordered_json::parse(R"(
        {"type": "object", "properties": {"probe_key": {"type": "string", "description": "A key"}},
         "required": ["probe_key"]})"));
  }

  TemplateTraits run() {
    // Until a probe says otherwise, the tools go to the template.
    traits_.lists_tools = true;
    if (render({kQuestion}).empty()) traits_.needs_tool_list = true;
    probe_calls();
    probe_roles();
    return traits_;
  }

 private:
  // Nothing if the template refuses.
  std::string render(const ChatMessages& messages) const {
    try {
      return render_chat(template_, traits_, messages, chat_).str();
    } catch (const Error&) {
      return "";
    }
  }

  bool shows_in_order(const ChatMessages& messages, std::initializer_list<std::string_view> texts) const {
    const std::string prompt = render(messages);
    size_t at = 0;
    for (const std::string_view text : texts) at = prompt.find(text, at);
    return at != std::string::npos;
  }

  void probe_roles() {
    traits_.shows_system = shows_in_order({kSystem, kQuestion}, {kSystem.content});
    traits_.keeps_system = shows_in_order({kSystem, kQuestion, kAnswer}, {kSystem.content});
    traits_.shows_late_system =
        shows_in_order({kSystem, kQuestion, kAnswer, kLateSystem, kFollowUp},
                       {kSystem.content, kAnswer.content, kLateSystem.content, kFollowUp.content});
    traits_.needs_alternation =
        !shows_in_order({kQuestion, kFollowUp}, {kQuestion.content, kFollowUp.content});
    traits_.shows_names = shows_in_order({{Role::kUser, "Hello", "ProbeName"}}, {"ProbeName"});
  }

  void probe_calls() {
    find_form_of_calls();
    traits_.lists_tools = traits_.calls && shows_in_order({kQuestion}, {"ProbeDescription"});
    if (!traits_.calls) return;

    ChatMessage calling = kCalling;
    calling.content = kAnswer.content;
    traits_.shows_text_with_calls =
        shows_in_order({kQuestion, calling, kResult}, {kAnswer.content, "ProbeFirstValue"});
    calling = kCalling;
    calling.calls.push_back(kSecondCall);
    ChatMessage second_result = kResult;
    second_result.call_id = kSecondCall.id;
    traits_.shows_parallel_calls =
        shows_in_order({kQuestion, calling, kResult, second_result}, {"ProbeFirstValue", "ProbeSecondValue"});
  }

  // Of the forms that work, the one with the shortest prompt: the others add an empty turn or print "None".
  void find_form_of_calls() {
    TemplateTraits best = traits_;
    size_t shortest = std::string::npos;
    for (const bool arguments_text : {false, true}) {
      for (const bool null_content : {false, true}) {
        traits_.needs_arguments_text = arguments_text;
        traits_.needs_null_content = null_content;
        const std::string prompt = render({kQuestion, kCalling, kResult});
        const std::optional<CallFormat> format = find_call_format(prompt, kCall.name, "probe_key");
        if (!format || prompt.find(kResult.content) == std::string::npos || prompt.size() >= shortest)
          continue;
        best = traits_;
        best.calls = format;
        shortest = prompt.size();
      }
      if (best.calls) break;
    }
    traits_ = best;
  }

  const ChatTemplate& template_;
  Chat chat_;
  TemplateTraits traits_;
};

}  // namespace

TemplateTraits probe_template(const ChatTemplate& chat_template, bool with_tools) {
  return Probe(chat_template, with_tools).run();
}

}  // namespace ruddle
