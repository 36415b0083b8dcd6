#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace ruddle {

// A piece of a reply, in the order in which the model wrote it.
struct ReplyPart {
  enum class Kind {
    kReasoning,
    kContent,
    kCall,       // Starts a tool call. The text is the tool's name.
    kArguments,  // Continues the JSON text of the latest call's arguments.
  };

  Kind kind;
  std::string text;

  bool operator==(const ReplyPart&) const = default;
};

using ReplyParts = std::vector<ReplyPart>;

// Joins the text to the last part if that is of the same kind. Each call stays a part of its own.
inline void append_part(ReplyParts& parts, ReplyPart::Kind kind, std::string_view text) {
  if (text.empty()) return;
  if (!parts.empty() && parts.back().kind == kind && kind != ReplyPart::Kind::kCall) {
    parts.back().text += text;
  } else {
    parts.push_back({kind, std::string(text)});
  }
}

enum class ReplyEnd {
  kFinished,
  kCutOff,  // A limit ended the reply, so nothing that is still open may be taken as complete.
};

}  // namespace ruddle
