#include "text/reply/harmony_parser.h"

#include <algorithm>
#include <utility>

#include "base/strings.h"

namespace ruddle {
namespace {

using Kind = ReplyPart::Kind;

constexpr std::string_view kToolPrefix = "functions.";
// Models repeat a channel now and then, but a header has to end somewhere.
constexpr int kMostHeaderFields = 8;

// Whether the rest of a reply is the start of a header.
bool is_broken_header(std::string_view rest, bool is_due) {
  rest = trimmed(rest);
  if (rest.starts_with("<|end|>"))
    return is_broken_header(rest.substr(std::string_view("<|end|>").size()), true);
  const bool is_marked = rest.starts_with("<|start|>") || rest.starts_with("<|channel|>");
  return is_due && (rest.empty() ||
                    ((is_marked || rest.starts_with("to=")) && rest.find('\n') == std::string_view::npos &&
                     rest.find("<|message|>") == std::string_view::npos));
}

}  // namespace

void HarmonyParser::push(std::string_view text, ReplyParts& parts) {
  buffer_ += text;
  run(false, parts);
}

void HarmonyParser::finish(ReplyEnd end, ReplyParts& parts) {
  // What is left was held back as a header, if it is one.
  if (end == ReplyEnd::kCutOff && is_broken_header(buffer_, !kind_)) buffer_.clear();
  run(true, parts);
  if (end == ReplyEnd::kFinished) end_message(parts);
  if (end == ReplyEnd::kCutOff && in_reasoning() && has_text_) append_part(parts, Kind::kReasoning, space_);
}

// A marker counts only with a whole header after it, so that an answer can mention one.
void HarmonyParser::run(bool complete, ReplyParts& parts) {
  std::string_view unread = buffer_;
  while (!unread.empty()) {
    const size_t plain = kind_ ? std::min(unread.find('<'), unread.size()) : 0;
    add_text(unread.substr(0, plain), parts);
    unread.remove_prefix(plain);
    if (unread.empty()) break;

    Lookahead input(unread, complete);
    const bool ends = !json_.in_string() && input.take("<|end|>");
    const bool ends_reply = ends && input.at_end();
    // Models forget to end their reasoning.
    const bool may_start =
        ends || !kind_ || (in_reasoning() && (input.sees("<|start|>") || input.sees("<|channel|>")));
    const std::optional<Header> header = may_start && !ends_reply ? read_header(input) : std::nullopt;
    if (input.starved()) break;

    if (header || !kind_) start_message(header.value_or(Header()), parts);
    if (header || ends_reply) {
      unread.remove_prefix(input.position());
    } else {
      add_text(unread.substr(0, 1), parts);
      unread.remove_prefix(1);
    }
  }
  buffer_.erase(0, buffer_.size() - unread.size());
}

// The recipient comes before the channel or after it.
std::optional<HarmonyParser::Header> HarmonyParser::read_header(Lookahead& input) {
  Header header;
  bool may_have_type = false;
  for (int field = 0; field < kMostHeaderFields; ++field) {
    if (input.take("<|message|>")) return header;
    if (input.take("<|channel|>")) {
      header.channel = input.take_word();
    } else if (input.take("to=")) {
      header.recipient = input.take_word();
    } else if (input.take("<|start|>")) {
      if (!input.take("assistant")) break;
    } else if (input.take("<|constrain|>")) {
      input.take_word();
    } else if (!std::exchange(may_have_type, false) || input.take_word().empty()) {
      break;
    } else {
      continue;
    }
    may_have_type = true;
  }
  return std::nullopt;
}

void HarmonyParser::start_message(const Header& header, ReplyParts& parts) {
  end_message(parts);
  has_text_ = false;
  space_.clear();
  json_ = {};
  if (header.recipient.empty() || header.recipient == "assistant") {
    kind_ = header.channel == "analysis" ? Kind::kReasoning : Kind::kContent;
    return;
  }
  std::string_view name = header.recipient;
  if (name.starts_with(kToolPrefix)) name.remove_prefix(kToolPrefix.size());
  if (find_tool(options_.tools, name) != nullptr && (options_.parallel || !has_call_)) {
    kind_ = Kind::kArguments;
    has_call_ = true;
    append_part(parts, Kind::kCall, name);
  } else {
    kind_ = Kind::kContent;
    add_text("to=" + std::string(header.recipient) + " ", parts);
  }
}

void HarmonyParser::end_message(ReplyParts& parts) {
  if (kind_ == Kind::kArguments && !has_text_) append_part(parts, Kind::kArguments, "{}");
}

// A blank line parts the messages of one kind.
void HarmonyParser::add_text(std::string_view text, ReplyParts& parts) {
  for (const char& c : text) {
    const bool is_kept = kind_ == Kind::kContent || json_.in_string();
    if (is_space(c) && !is_kept) {
      space_ += c;
      continue;
    }
    std::string added = has_text_ ? space_ : "";
    space_.clear();
    if (kind_ == Kind::kArguments) {
      json_.copy(c, added);
    } else {
      bool& has_earlier = in_reasoning() ? has_reasoning_ : has_content_;
      if (std::exchange(has_earlier, true) && !has_text_) added = "\n\n";
      added += c;
    }
    has_text_ = true;
    append_part(parts, *kind_, added);
  }
}

}  // namespace ruddle
