#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "text/reply/call_parser.h"
#include "text/reply/harmony_parser.h"

namespace ruddle {

struct ReplyOptions {
  ReasoningMarkers reasoning;
  bool starts_in_reasoning = false;  // The prompt has the opening marker.
  bool follows_reasoning = false;    // The prompt ends with the closing marker.
  CallOptions calls;
};

// Splits a reply into reasoning, content and tool calls as it arrives. The parts, joined, are the same
// wherever the text was cut, and each is valid UTF-8 if each piece of text is.
class ReplyParser {
 public:
  explicit ReplyParser(const ReplyOptions& options);

  // Reads a start that the client wrote. Its reasoning and content are not given again, but its calls are.
  ReplyParts prefill(std::string_view text);
  ReplyParts push(std::string_view text);
  ReplyParts finish(ReplyEnd end);

  bool in_reasoning() const;
  bool in_answer() const;

 private:
  enum class State {
    kStart,
    kReasoning,
    // Reasoning that holds something like a call. It is an example if the reasoning gets closed, and a call
    // if the reply ends first.
    kPossibleCall,
    kAfterReasoning,
    kAnswer,
  };

  size_t undecided_bytes() const;
  void read_arrived(ReplyParts& parts);
  void run(bool complete, ReplyParts& parts);
  void read_start(bool complete);
  void read_reasoning(bool complete, ReplyParts& parts);
  void add_reasoning(std::string_view text, ReplyParts& parts);
  void recover_calls(ReplyParts& parts);
  ReplyParts without_prefill(ReplyParts parts);

  ReplyOptions options_;
  std::optional<HarmonyParser> harmony_;  // If set, it does all the splitting.
  CallParser calls_;
  State state_ = State::kStart;
  std::string arrived_;  // Not looked at yet.
  std::string buffer_;
  size_t searched_ = 0;  // So much of the buffer holds no marker.
  bool has_reasoning_ = false;
  std::string space_;        // It is reasoning only if more reasoning follows.
  ReplyParts held_prefill_;  // The end of the prefill, which might have been the start of a marker.
};

}  // namespace ruddle
