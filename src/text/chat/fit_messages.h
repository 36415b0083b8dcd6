#pragma once

#include <span>

#include "text/chat/chat.h"
#include "text/chat/template_traits.h"

namespace ruddle {

// Rewrites what the template would refuse or leave out into something that it shows. What a message becomes
// depends on those before it, so a conversation that grows keeps its prefix. docs/templates.md has the rules.
ChatMessages fit_messages(ChatMessages messages, std::span<const Tool> tools, const TemplateTraits& traits);

}  // namespace ruddle
