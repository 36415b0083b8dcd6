// A conversation in no particular API's terms.
#pragma once

#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

#include "text/reply/reply_part.h"
#include "text/reply/tool.h"

namespace ruddle {

struct ToolCall {
  std::string id;
  std::string name;
  std::string arguments;  // JSON text, unless the model wrote it badly.
};

struct ChatMessage {
  enum class Role { kSystem, kUser, kAssistant, kTool };

  Role role = Role::kUser;
  std::string content;
  std::string name;  // The speaker's, or the tool's.

  // An assistant's.
  std::string reasoning;
  std::vector<ToolCall> calls;

  // A tool's: the call that it answers.
  std::string call_id;

  // Rebuilds an assistant's message from its reply. Calls are left without ids.
  void add(const ReplyPart& part) {
    if (part.kind == ReplyPart::Kind::kReasoning) reasoning += part.text;
    if (part.kind == ReplyPart::Kind::kContent) content += part.text;
    if (part.kind == ReplyPart::Kind::kCall) calls.push_back({.name = part.text});
    if (part.kind == ReplyPart::Kind::kArguments) calls.back().arguments += part.text;
  }
};

using ChatMessages = std::vector<ChatMessage>;

struct Chat {
  enum class Ending {
    kNewTurn,  // The prompt opens the assistant's next turn.
    kPrefill,  // The last message is the start of that turn.
    kClosed,   // The prompt ends with the last message.
  };

  ChatMessages messages;
  std::vector<Tool> tools;
  Ending ending = Ending::kNewTurn;
  std::optional<bool> thinking;  // If unset, the template decides.
  std::string reasoning_effort;  // For templates that have such a variable.
  // Objects of further template variables. Later ones win.
  std::vector<std::shared_ptr<const nlohmann::ordered_json>> variables;
};

}  // namespace ruddle
