#pragma once

#include <optional>
#include <string>

#include "text/chat/chat.h"
#include "text/chat/template_traits.h"

namespace ruddle {

struct ChatPrompt {
  // What `text` holds of this turn's reasoning, before any prefill.
  enum class Reasoning { kNotStarted, kOpen, kClosed };

  MarkedText text;  // It ends with the prefill.
  Reasoning reasoning = Reasoning::kNotStarted;
  MarkedText prefill;
  CallFormat call_format = CallFormat::kHermes;
};

// How a model converses: its template, and what we have found out about it. Immutable, so any thread may use
// it. The template must outlive it.
class ChatFormat {
 public:
  explicit ChatFormat(const ChatTemplate& chat_template);

  // Fails if the template refuses the conversation even after it has been fitted.
  ChatPrompt prompt_for(const Chat& chat) const;

  // Whether the template knows of reasoning. If not, the markers are the usual ones.
  bool reasons() const { return markers_.has_value(); }
  ReasoningMarkers reasoning_markers() const { return markers_.value_or(ReasoningMarkers()); }
  bool takes_reasoning_effort() const { return takes_reasoning_effort_; }
  std::string_view name_of_call_format() const {
    return with_tools_.calls ? syntax_of(*with_tools_.calls).name : "generic";
  }

 private:
  const ChatTemplate* template_;
  TemplateTraits without_tools_;
  TemplateTraits with_tools_;
  std::optional<ReasoningMarkers> markers_;
  bool takes_reasoning_effort_;
};

}  // namespace ruddle
