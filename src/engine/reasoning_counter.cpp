#include "engine/reasoning_counter.h"

namespace ruddle {

ReasoningCounter::ReasoningCounter(const ReasoningBudget& budget)
    : state_(budget.opening.empty() ? State::kThinking : State::kUndecided),
      max_tokens_(budget.max_tokens),
      opening_(budget.opening),
      closing_({budget.closing}) {
  if (budget.closing.empty()) state_ = State::kAnswering;
}

void ReasoningCounter::push(std::string_view text) {
  if (state_ == State::kAnswering) return;
  tokens_ += 1;
  if (state_ == State::kUndecided) {
    look_for_opening(text);
  } else {
    closing_.push(text);
  }
  if (closing_.stopped()) state_ = State::kAnswering;
}

// Later in the reply, the marker is only being talked about.
void ReasoningCounter::look_for_opening(std::string_view text) {
  start_ += text;
  start_.erase(0, start_.find_first_not_of(" \t\r\n"));
  if (start_.starts_with(opening_)) {
    state_ = State::kThinking;
    opening_tokens_ = tokens_;
    closing_.push(std::string_view(start_).substr(opening_.size()));
  } else if (!opening_.starts_with(start_)) {
    state_ = State::kAnswering;
    tokens_ = 0;
  }
}

}  // namespace ruddle
