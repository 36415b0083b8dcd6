#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/reply/call_head.h"
#include "text/reply/gemma_arguments.h"
#include "text/reply/reply_part.h"

namespace ruddle {

struct CallOptions {
  CallFormat format = CallFormat::kHermes;
  // They must outlive the parser. With none, all text is content.
  std::span<const Tool> tools;
  bool parallel = true;  // Otherwise what follows the first call is content.
  // An answer that starts with a call's JSON object is a call even without the format's marker.
  bool bare_json = true;
};

// Splits an answer into content and tool calls as it arrives. A call starts once the name of a known tool and
// the start of its arguments have been read; anything short of that is content.
class CallParser {
 public:
  explicit CallParser(const CallOptions& options) : options_(options), syntax_(&syntax_of(options.format)) {}

  void push(std::string_view text, ReplyParts& parts);
  void finish(ReplyEnd end, ReplyParts& parts);
  size_t undecided_bytes() const { return buffer_.size(); }

 private:
  enum class State { kContent, kJson, kGemmaObject, kBetweenParameters, kValue, kAfterCall };

  void run(ReplyParts& parts);
  // Each returns false if it needs more text.
  bool read_content(ReplyParts& parts);
  bool read_json(ReplyParts& parts);
  bool read_gemma_object(ReplyParts& parts);
  bool read_parameter_start(ReplyParts& parts);
  bool read_value(ReplyParts& parts);
  bool read_after_call(ReplyParts& parts);

  std::optional<CallHead> read_head(Lookahead& input, bool bare_json) const;
  bool skip_leftovers(Lookahead& input) const;
  std::optional<std::string_view> read_key(Lookahead& input) const;
  bool read_value_end(Lookahead& input) const;
  void start_call(const CallHead& head, ReplyParts& parts);
  void add_content(std::string_view text, ReplyParts& parts);
  void add_to_value(std::string_view text, ReplyParts& parts);

  std::string_view unread() const { return std::string_view(buffer_).substr(read_); }
  Lookahead look(size_t offset = 0) const { return {unread().substr(offset), end_.has_value()}; }
  bool is_glm() const { return arguments_ == CallHead::Arguments::kGlmParameters; }

  CallOptions options_;
  const CallSyntax* syntax_;
  State state_ = State::kContent;
  std::string buffer_;
  size_t read_ = 0;
  std::optional<ReplyEnd> end_;

  bool has_content_ = false;
  std::string space_;  // It is content only if more content follows, or if the reply has no call.

  // Of the latest call.
  const Tool* tool_ = nullptr;
  CallHead::Arguments arguments_ = CallHead::Arguments::kJson;
  JsonExtent json_;
  GemmaArguments gemma_;
  std::vector<std::string> keys_;
  ValueTypes value_types_;
  std::string value_;  // Unless it can only be a string, a value waits here until its type is known.
  size_t next_closer_ = 0;
};

}  // namespace ruddle
