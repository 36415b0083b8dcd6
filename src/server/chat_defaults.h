#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "engine/request.h"
#include "server/api_error.h"
#include "text/chat/chat.h"

namespace ruddle::server {

// For what a chat request leaves out.
struct ChatDefaults {
  std::shared_ptr<const Json> variables;     // The template's, or null.
  std::optional<std::string> system_prompt;  // For a chat that doesn't start with one.
  ChatMessages opening_messages;             // They come before those of every request.
  std::optional<bool> thinking;
  int reasoning_budget = kUnlimited;
  bool reasoning_in_content = false;
  bool no_prefill = false;  // A last message from the assistant is answered, not continued.
};

// Fails unless `text` is a JSON object.
std::shared_ptr<const Json> parse_template_variables(std::string_view text);

}  // namespace ruddle::server
