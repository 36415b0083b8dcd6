#include "text/reply/reply_parser.h"

#include <algorithm>
#include <utility>

namespace ruddle {
namespace {

using Kind = ReplyPart::Kind;

// Text that may yet become a marker or a call is read again with each piece: arguments that come before their
// tool's name, say, or endless white space. Waiting for it to grow by this part keeps the work linear.
constexpr size_t kUndecidedBytesPerNewByte = 256;

bool is_text(const ReplyPart& part) { return part.kind == Kind::kContent || part.kind == Kind::kReasoning; }

}  // namespace

ReplyParser::ReplyParser(const ReplyOptions& options) : options_(options), calls_(options.calls) {
  if (options.calls.format == CallFormat::kHarmony) harmony_.emplace(options.calls);
}

ReplyParts ReplyParser::prefill(std::string_view text) {
  ReplyParts parts = push(text);
  std::erase_if(parts, is_text);
  held_prefill_ = ReplyParser(*this).finish(ReplyEnd::kCutOff);
  return parts;
}

ReplyParts ReplyParser::push(std::string_view text) {
  ReplyParts parts;
  arrived_ += text;
  if (arrived_.size() >= undecided_bytes() / kUndecidedBytesPerNewByte) read_arrived(parts);
  return without_prefill(std::move(parts));
}

size_t ReplyParser::undecided_bytes() const {
  if (harmony_) return harmony_->undecided_bytes();
  return state_ == State::kStart ? buffer_.size() : calls_.undecided_bytes();
}

void ReplyParser::read_arrived(ReplyParts& parts) {
  if (harmony_) {
    harmony_->push(arrived_, parts);
  } else {
    buffer_ += arrived_;
    run(false, parts);
  }
  arrived_.clear();
}

ReplyParts ReplyParser::finish(ReplyEnd end) {
  ReplyParts parts;
  if (!arrived_.empty()) read_arrived(parts);
  if (harmony_) {
    harmony_->finish(end, parts);
    return without_prefill(std::move(parts));
  }
  run(true, parts);
  if (in_reasoning() && end == ReplyEnd::kCutOff) {
    add_reasoning(buffer_, parts);
    if (has_reasoning_) append_part(parts, Kind::kReasoning, space_);
  } else if (in_reasoning()) {
    recover_calls(parts);
  } else {
    calls_.finish(end, parts);
  }
  return without_prefill(std::move(parts));
}

bool ReplyParser::in_reasoning() const {
  if (harmony_) return harmony_->in_reasoning();
  return state_ == State::kStart ? options_.starts_in_reasoning : !in_answer();
}

bool ReplyParser::in_answer() const {
  return harmony_ ? harmony_->in_answer() : state_ == State::kAfterReasoning || state_ == State::kAnswer;
}

void ReplyParser::run(bool complete, ReplyParts& parts) {
  if (state_ == State::kStart) read_start(complete);
  if (state_ == State::kReasoning || state_ == State::kPossibleCall) read_reasoning(complete, parts);
  if (state_ == State::kAfterReasoning) {
    buffer_.erase(0, buffer_.find_first_not_of(kSpace));
    if (!buffer_.empty()) state_ = State::kAnswer;
  }
  if (state_ == State::kAnswer) calls_.push(std::exchange(buffer_, {}), parts);
}

// Some models repeat an opening marker that the prompt already has.
void ReplyParser::read_start(bool complete) {
  Lookahead input(buffer_, complete);
  const bool opens = input.take(options_.reasoning.opening);
  if (input.starved()) return;
  buffer_.erase(0, input.position());
  state_ = options_.follows_reasoning ? State::kAfterReasoning : State::kAnswer;
  if (opens || options_.starts_in_reasoning) state_ = State::kReasoning;
}

void ReplyParser::read_reasoning(bool complete, ReplyParts& parts) {
  const std::string_view text = buffer_;
  const std::vector<std::string_view>& openers = syntax_of(options_.calls.format).openers;
  size_t given = 0;
  size_t at = searched_;
  for (; at < text.size(); ++at) {
    if (state_ == State::kReasoning) given = at;
    if (is_space(text[at])) continue;
    Lookahead input(text.substr(at), complete);
    if (input.take(options_.reasoning.closing)) {
      add_reasoning(text.substr(0, at), parts);
      buffer_.erase(0, at + input.position());
      state_ = State::kAfterReasoning;
      return;
    }
    const bool opens_call = !options_.calls.tools.empty() &&
                            std::ranges::any_of(openers, [&](auto opener) { return input.sees(opener); });
    if (input.starved()) break;
    if (opens_call) state_ = State::kPossibleCall;
  }
  if (state_ == State::kReasoning) given = at;
  add_reasoning(text.substr(0, given), parts);
  buffer_.erase(0, given);
  searched_ = at - given;
}

void ReplyParser::add_reasoning(std::string_view text, ReplyParts& parts) {
  for (const char& c : text) {
    if (is_space(c)) {
      space_ += c;
      continue;
    }
    if (has_reasoning_) append_part(parts, Kind::kReasoning, space_);
    space_.clear();
    append_part(parts, Kind::kReasoning, {&c, 1});
    has_reasoning_ = true;
  }
}

// The model has ended its turn without closing the reasoning. What isn't a call stays reasoning.
void ReplyParser::recover_calls(ReplyParts& parts) {
  ReplyParts found;
  calls_.push(std::exchange(buffer_, {}), found);
  calls_.finish(ReplyEnd::kFinished, found);
  for (const ReplyPart& part : found) {
    if (is_text(part)) {
      add_reasoning(part.text, parts);
    } else {
      append_part(parts, part.kind, part.text);
    }
  }
}

// What was held back of the prefill comes out first if it comes out at all.
ReplyParts ReplyParser::without_prefill(ReplyParts parts) {
  if (parts.empty() || held_prefill_.empty()) return parts;
  ReplyPart& held = held_prefill_.front();
  ReplyPart& first = parts.front();
  const size_t shared = std::min(held.text.size(), first.text.size());
  const bool repeats =
      is_text(held) && first.kind == held.kind && first.text.compare(0, shared, held.text, 0, shared) == 0;
  if (repeats) {
    first.text.erase(0, shared);
    held.text.erase(0, shared);
  }
  if (!repeats || held.text.empty() || parts.size() > 1) held_prefill_.clear();
  if (first.text.empty()) parts.erase(parts.begin());
  return parts;
}

}  // namespace ruddle
