#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "text/reply/call_parser.h"

namespace ruddle {

// Splits a Harmony reply as it arrives. The analysis channel is reasoning, a message to a known tool is a
// call, and all else is content.
class HarmonyParser {
 public:
  explicit HarmonyParser(const CallOptions& options) : options_(options) {}

  void push(std::string_view text, ReplyParts& parts);
  void finish(ReplyEnd end, ReplyParts& parts);
  size_t undecided_bytes() const { return buffer_.size(); }

  bool in_reasoning() const { return kind_ == ReplyPart::Kind::kReasoning; }
  bool in_answer() const { return kind_ && !in_reasoning(); }

 private:
  struct Header {
    std::string_view channel;
    std::string_view recipient;
  };

  void run(bool complete, ReplyParts& parts);
  static std::optional<Header> read_header(Lookahead& input);
  void start_message(const Header& header, ReplyParts& parts);
  void end_message(ReplyParts& parts);
  void add_text(std::string_view text, ReplyParts& parts);

  CallOptions options_;
  std::string buffer_;
  bool has_call_ = false;
  bool has_reasoning_ = false;
  bool has_content_ = false;

  // Of the latest message.
  std::optional<ReplyPart::Kind> kind_;
  bool has_text_ = false;
  std::string space_;  // It is reasoning or arguments only if more of them follows.
  JsonExtent json_;
};

}  // namespace ruddle
