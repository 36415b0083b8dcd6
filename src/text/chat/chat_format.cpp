#include "text/chat/chat_format.h"

#include <utility>

#include "base/error.h"
#include "text/chat/fit_messages.h"
#include "text/chat/template_input.h"
#include "text/reply/lookahead.h"

namespace ruddle {
namespace {

using Reasoning = ChatPrompt::Reasoning;

bool template_ends_with(const MarkedText& prompt, std::string_view marker) {
  const size_t end = prompt.str().find_last_not_of(kSpace) + 1;
  return std::string_view(prompt.str()).substr(0, end).ends_with(marker) &&
         !prompt.touches_user_text({end - marker.size(), end});
}

Reasoning reasoning_at_end(const MarkedText& prompt, const ReasoningMarkers& markers) {
  if (template_ends_with(prompt, markers.opening)) return Reasoning::kOpen;
  return template_ends_with(prompt, markers.closing) ? Reasoning::kClosed : Reasoning::kNotStarted;
}

void close_reasoning(MarkedText& text, const ReasoningMarkers& markers) {
  text.append(fmt::format("\n{}\n\n", markers.closing));
}

// Reasoning without content stays open, so that the model goes on with it. The client may also have written
// the markers into the content.
MarkedText write_prefill(const ChatMessage& message, bool is_open, const ReasoningMarkers& markers) {
  MarkedText text;
  Lookahead content(message.content, true);
  if (is_open && message.reasoning.empty() && content.take(markers.opening)) {
    const size_t start = message.content.find_first_not_of('\n', content.position());
    if (start != std::string::npos) text.append(message.content.substr(start), true);
    return text;
  }
  if (!is_open && !message.reasoning.empty()) text.append(fmt::format("{}\n", markers.opening));
  text.append(message.reasoning, true);
  if ((is_open || !message.reasoning.empty()) && !message.content.empty()) close_reasoning(text, markers);
  text.append(message.content, true);
  return text;
}

}  // namespace

ChatFormat::ChatFormat(const ChatTemplate& chat_template)
    : template_(&chat_template),
      without_tools_(probe_template(chat_template, false)),
      with_tools_(probe_template(chat_template, true)),
      markers_(find_reasoning_markers(chat_template.source())),
      takes_reasoning_effort_(chat_template.source().find("reasoning_effort") != std::string::npos) {}

ChatPrompt ChatFormat::prompt_for(const Chat& chat) const {
  const TemplateTraits& traits = chat.tools.empty() ? without_tools_ : with_tools_;
  const ReasoningMarkers markers = reasoning_markers();
  const bool has_prefill = chat.ending == Chat::Ending::kPrefill;
  RUDDLE_INVARIANT(!has_prefill || !chat.messages.empty());

  ChatMessages history(chat.messages.begin(), chat.messages.end() - (has_prefill ? 1 : 0));
  history = fit_messages(std::move(history), chat.tools, traits);
  ChatPrompt prompt{.text = render_chat(*template_, traits, history, chat),
                    .call_format = traits.calls.value_or(CallFormat::kHermes)};

  prompt.reasoning = reasoning_at_end(prompt.text, markers);
  // The template has no switch.
  if (prompt.reasoning == Reasoning::kOpen && chat.thinking == false) {
    close_reasoning(prompt.text, markers);
    prompt.reasoning = Reasoning::kClosed;
  }
  if (has_prefill) {
    prompt.prefill = write_prefill(chat.messages.back(), prompt.reasoning == Reasoning::kOpen, markers);
    prompt.text.append(prompt.prefill);
  }
  return prompt;
}

}  // namespace ruddle
