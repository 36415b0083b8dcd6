#pragma once

#include <chrono>
#include <exception>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "engine/reasoning_counter.h"
#include "engine/reply.h"
#include "engine/reply_text.h"
#include "engine/request.h"
#include "ops/step.h"
#include "text/grammar/grammar.h"

namespace ruddle {

// Turns one request's sampled tokens into its events, and decides when the reply is over.
class ReplyWriter {
 public:
  // The request outlives it. `max_tokens` takes the context into account.
  ReplyWriter(const Request& request, int max_tokens, const Tokenizer* tokenizer,
              std::shared_ptr<EventQueue> events);

  // The prompt, and then the reply so far. It may grow by more than the sampled token.
  const std::vector<Token>& tokens() const { return tokens_; }
  const Outcome& outcome() const { return outcome_; }

  // Called whenever the request gets its pages. Only the first time counts.
  void start(int cached_tokens);
  // For the next token, as Step::Output has it. These two fail if the grammar can't be followed.
  std::vector<uint32_t> token_mask();
  void add_sampled(const StepResult::Output& output);

  // A token after which the reply could go on, as far as one can tell without a grammar.
  bool may_draft(Token token) const;
  // How many of these could follow the reply so far, with another token after them.
  int possible_drafts(std::span<const Token> drafts) const;
  // As token_mask() would be after these. Empty where that couldn't come about, or would fail.
  std::optional<std::vector<uint32_t>> token_mask_after(std::span<const Token> drafts) const;
  void count_drafts(int drafted, int accepted);

  bool cancelled() const { return events_->cancelled(); }
  bool ended() const { return ended_; }
  // Each does nothing once the reply has ended.
  void end(Outcome::Reason reason);
  void end(std::exception_ptr error);

 private:
  using Clock = std::chrono::steady_clock;

  void add(Token token, float logprob, std::span<const TokenLogProbability> alternatives);
  bool grammar_is_complete() { return matcher_ && matcher_->must_end(); }
  void close_spent_reasoning();

  const Request& request_;
  std::vector<Token> tokens_;
  int max_tokens_;
  ReplyText text_;
  ReasoningCounter reasoning_;
  std::optional<GrammarMatcher> matcher_;
  std::shared_ptr<EventQueue> events_;

  bool ended_ = false;
  Outcome outcome_;
  std::optional<Clock::time_point> started_;
  std::optional<Clock::time_point> first_sampled_;
};

}  // namespace ruddle
