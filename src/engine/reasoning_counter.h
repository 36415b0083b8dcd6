#pragma once

#include <string>
#include <string_view>

#include "engine/request.h"
#include "text/stop_matcher.h"

namespace ruddle {

// Follows a reply's text to tell which of its tokens are thinking.
class ReasoningCounter {
 public:
  explicit ReasoningCounter(const ReasoningBudget& budget);

  // Takes the text of each token in turn.
  void push(std::string_view text);
  // With the markers.
  int tokens() const { return state_ == State::kUndecided ? 0 : tokens_; }
  // The thinking is open, and has had all its tokens.
  bool over_budget() const { return state_ == State::kThinking && tokens_ - opening_tokens_ >= max_tokens_; }
  // The closing tokens are on their way, so they must not be asked for again.
  void lift_budget() { max_tokens_ = kUnlimited; }

 private:
  enum class State { kUndecided, kThinking, kAnswering };

  void look_for_opening(std::string_view text);

  State state_;
  int max_tokens_;
  std::string opening_;
  StopMatcher closing_;
  std::string start_;  // Of the reply, without leading white space.
  int tokens_ = 0;
  int opening_tokens_ = 0;
};

}  // namespace ruddle
