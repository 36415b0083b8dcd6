#include "text/reply/call_parser.h"

#include <algorithm>
#include <utility>

#include "base/strings.h"

namespace ruddle {
namespace {

using Kind = ReplyPart::Kind;

}  // namespace

void CallParser::push(std::string_view text, ReplyParts& parts) {
  if (options_.tools.empty() && syntax_->leftovers.empty()) return append_part(parts, Kind::kContent, text);
  buffer_ += text;
  run(parts);
}

void CallParser::finish(ReplyEnd end, ReplyParts& parts) {
  end_ = end;
  run(parts);
  // The JSON stays open, so that no client takes half a value for a whole one.
  if (state_ == State::kValue && !value_types_.only_string())
    append_part(parts, Kind::kArguments, '"' + escape_json(value_));
  if (tool_ == nullptr) append_part(parts, Kind::kContent, space_);
}

void CallParser::run(ReplyParts& parts) {
  for (bool advanced = true; advanced;) {
    switch (state_) {
      case State::kContent:
        advanced = read_content(parts);
        break;
      case State::kJson:
        advanced = read_json(parts);
        break;
      case State::kGemmaObject:
        advanced = read_gemma_object(parts);
        break;
      case State::kBetweenParameters:
        advanced = read_parameter_start(parts);
        break;
      case State::kValue:
        advanced = read_value(parts);
        break;
      case State::kAfterCall:
        advanced = read_after_call(parts);
        break;
    }
  }
  buffer_.erase(0, std::exchange(read_, 0));
}

bool CallParser::read_content(ReplyParts& parts) {
  const size_t plain = std::min(unread().find_first_of("<[{"), unread().size());
  add_content(unread().substr(0, plain), parts);
  read_ += plain;
  if (unread().empty()) return false;

  Lookahead input = look();
  const std::optional<CallHead> head = read_head(input, options_.bare_json && !has_content_);
  if (!head) input.rewind(0);
  const bool is_leftover = !head && skip_leftovers(input);
  if (input.starved()) return false;
  if (head) {
    read_ += input.position();
    start_call(*head, parts);
  } else if (is_leftover) {
    read_ += input.position();
  } else {
    add_content(unread().substr(0, 1), parts);
    ++read_;
  }
  return true;
}

std::optional<CallHead> CallParser::read_head(Lookahead& input, bool bare_json) const {
  if (tool_ != nullptr && !options_.parallel) return std::nullopt;
  return read_call_head(input, options_.format, options_.tools, bare_json);
}

bool CallParser::skip_leftovers(Lookahead& input) const {
  bool found = false;
  for (const std::string_view marker : syntax_->leftovers) found = input.take(marker) || found;
  return found && input.at_end();
}

void CallParser::add_content(std::string_view text, ReplyParts& parts) {
  for (const char& c : text) {
    if (is_space(c)) {
      space_ += c;
      continue;
    }
    if (has_content_ || tool_ == nullptr) append_part(parts, Kind::kContent, space_);
    space_.clear();
    append_part(parts, Kind::kContent, {&c, 1});
    has_content_ = true;
  }
}

void CallParser::start_call(const CallHead& head, ReplyParts& parts) {
  tool_ = head.tool;
  arguments_ = head.arguments;
  json_ = {};
  keys_.clear();
  next_closer_ = 0;
  append_part(parts, Kind::kCall, tool_->name);
  if (arguments_ == CallHead::Arguments::kJson) {
    read_ += unread().find('{');
    state_ = State::kJson;
  } else if (arguments_ == CallHead::Arguments::kGemmaObject) {
    gemma_ = {};
    state_ = State::kGemmaObject;
  } else if (arguments_ == CallHead::Arguments::kRead) {
    append_part(parts, Kind::kArguments, head.text);
    state_ = State::kAfterCall;
  } else {
    append_part(parts, Kind::kArguments, "{");
    state_ = State::kBetweenParameters;
  }
}

bool CallParser::read_json(ReplyParts& parts) {
  std::string text;
  for (; state_ == State::kJson && !unread().empty(); ++read_) {
    const char& c = unread()[0];
    // A closing marker has come before the object's last brace.
    if (!json_.in_string() && (c == '<' || c == '`')) {
      state_ = State::kAfterCall;
      break;
    }
    json_.copy(c, text);
    if (json_.closed()) state_ = State::kAfterCall;
  }
  append_part(parts, Kind::kArguments, text);
  return state_ != State::kJson;
}

bool CallParser::read_gemma_object(ReplyParts& parts) {
  std::string text;
  read_ += gemma_.read(unread(), end_, text);
  append_part(parts, Kind::kArguments, text);
  if (gemma_.done()) state_ = State::kAfterCall;
  return gemma_.done();
}

std::optional<std::string_view> CallParser::read_key(Lookahead& input) const {
  if (!is_glm()) return input.take("<parameter=") ? input.take_until(">") : std::nullopt;
  const auto key = input.take("<arg_key>") ? input.take_until("</arg_key>") : std::nullopt;
  return key && input.take("<arg_value>") ? key : std::nullopt;
}

bool CallParser::read_parameter_start(ReplyParts& parts) {
  Lookahead input = look();
  const bool closes = input.sees("</function>") || input.sees("</tool_call>") ||
                      (input.at_end() && end_ == ReplyEnd::kFinished);
  const std::optional<std::string_view> key = read_key(input);
  if (input.starved()) return false;
  if (!key) {
    if (closes) append_part(parts, Kind::kArguments, "}");
    state_ = State::kAfterCall;
    return true;
  }
  // In Qwen's format a value has lines of its own.
  const std::string_view rest = unread().substr(input.position());
  if (!is_glm() && rest.empty() && !end_) return false;
  read_ += input.position() + (!is_glm() && rest.starts_with('\n') ? 1 : 0);

  const Tool::Parameter* parameter = tool_->find_parameter(*key);
  value_types_ = parameter != nullptr ? parameter->types : ValueTypes();
  append_part(parts, Kind::kArguments, (keys_.empty() ? "\"" : ", \"") + escape_json(*key) + "\": ");
  if (value_types_.only_string()) append_part(parts, Kind::kArguments, "\"");
  keys_.emplace_back(*key);
  state_ = State::kValue;
  return true;
}

// Values aren't escaped, so a closing tag counts only if the call goes on properly after it. A missing one is
// made up for where the call ends, or where a parameter that is still due starts.
bool CallParser::read_value_end(Lookahead& input) const {
  if (input.take(is_glm() ? "</arg_value>" : "</parameter>")) {
    return input.sees(is_glm() ? "<arg_key>" : "<parameter=") || input.sees("</function>") ||
           input.sees("</tool_call>") || input.at_end();
  }
  bool ends = false;
  if (input.take("</function>")) {
    ends = input.sees("</tool_call>") || input.at_end();
  } else if (const std::optional<std::string_view> key = read_key(input)) {
    ends = tool_->find_parameter(*key) != nullptr && std::ranges::find(keys_, *key) == keys_.end();
  }
  input.rewind(0);
  return ends;
}

bool CallParser::read_value(ReplyParts& parts) {
  const size_t plain = std::min(unread().find_first_of("\n<"), unread().size());
  add_to_value(unread().substr(0, plain), parts);
  read_ += plain;
  if (unread().empty()) return false;

  const size_t line_break = !is_glm() && unread().starts_with('\n') ? 1 : 0;
  if (unread().size() == line_break && !end_) return false;
  Lookahead input = look(line_break);
  const bool ends = unread().substr(line_break).starts_with('<') && read_value_end(input);
  if (input.starved()) return false;
  if (ends) {
    read_ += line_break + input.position();
    append_part(parts, Kind::kArguments,
                value_types_.only_string() ? "\"" : value_types_.to_json(std::exchange(value_, {})));
    state_ = State::kBetweenParameters;
  } else {
    add_to_value(unread().substr(0, 1), parts);
    ++read_;
  }
  return true;
}

void CallParser::add_to_value(std::string_view text, ReplyParts& parts) {
  if (value_types_.only_string()) {
    append_part(parts, Kind::kArguments, escape_json(text));
  } else {
    value_ += text;
  }
}

bool CallParser::read_after_call(ReplyParts& parts) {
  // Half a closing marker is not content.
  const auto starts_so = [&](std::string_view closer) { return closer.starts_with(trimmed(unread())); };
  if (end_ && std::ranges::any_of(syntax_->closers, starts_so)) return false;

  Lookahead input = look();
  if (next_closer_ == 0 && skip_trailing_member(input)) {
    if (input.starved()) return false;
    read_ += input.position();
    return true;
  }
  input.rewind(0);
  if (!input.take(",")) input.take(";");
  const std::optional<CallHead> head = read_head(input, options_.bare_json || next_closer_ <= 1);
  size_t closer = next_closer_;
  if (!head) {
    input.rewind(0);
    while (closer < syntax_->closers.size() && !input.take(syntax_->closers[closer])) ++closer;
  }
  if (input.starved()) return false;

  read_ += input.position();
  next_closer_ = closer + 1;
  if (head) {
    start_call(*head, parts);
  } else if (closer == syntax_->closers.size()) {
    state_ = State::kContent;
  }
  return true;
}

}  // namespace ruddle
