#pragma once

#include <chrono>
#include <exception>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "cache/prefix_cache.h"
#include "engine/reply.h"
#include "engine/reply_text.h"
#include "engine/request.h"
#include "ops/backend.h"

namespace ruddle {

// One request on its way through the engine: which of its rows come next, and what their results mean.
class Sequence {
 public:
  // Its part of one step.
  struct Slice {
    int end_position = 0;
    int first_output = 0;
    int outputs = 0;
  };

  // The request must be valid and its prompt within the context.
  Sequence(Request request, int context, const Tokenizer* tokenizer, std::shared_ptr<EventQueue> events);

  // Takes pages for the longest that it may grow. False if there are too few for now.
  bool start(PrefixCache& cache);
  void release(PrefixCache& cache);

  bool is_decoding() const { return queued_ >= prompt_size_; }
  // Adds as many rows as it can within `room`, and takes them out of it. The only step still in flight, if
  // any, must be the one before this.
  std::optional<Slice> append_to(Step& step, StepLimits& room);
  void accept(const Slice& slice, const StepResult& result);

  bool cancelled() const { return events_->cancelled(); }
  bool ended() const { return ended_; }
  // Each does nothing once the sequence has ended.
  void end(Outcome::Reason reason);
  void end(std::exception_ptr error);

 private:
  using Clock = std::chrono::steady_clock;

  int positions() const;
  bool scores_after(int position) const;
  bool samples_after(int position) const;
  Step::Output output_after(int position) const;
  std::vector<LogitAdjustment> adjustments_after(int position) const;
  void accept_logits(int position, std::span<const float> logits) const;
  void accept_token(Token token);

  Request request_;  // Its prompt has moved to tokens_.
  std::vector<Token> tokens_;
  int prompt_size_;
  int max_tokens_;
  ReplyText text_;
  std::shared_ptr<EventQueue> events_;

  std::vector<PageId> pages_;
  int queued_ = 0;           // Positions that are in the cache or in a step on its way.
  int sampling_output_ = 0;  // Which output of its step samples the token after tokens_.
  bool ended_ = false;
  Outcome outcome_;
  Clock::time_point started_;
};

}  // namespace ruddle
