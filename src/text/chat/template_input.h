// Writes a conversation as the JSON that templates expect.
#pragma once

#include <string>

#include "text/chat/chat.h"
#include "text/chat/template_traits.h"

namespace ruddle {

// `messages` stand in for the conversation's own, and already fit the template.
MarkedText render_chat(const ChatTemplate& chat_template, const TemplateTraits& traits,
                       const ChatMessages& messages, const Chat& chat);

// {"type": "function", "function": {...}} on one line.
std::string tool_as_json(const Tool& tool);

}  // namespace ruddle
