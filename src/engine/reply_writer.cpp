#include "engine/reply_writer.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.h"

namespace ruddle {
namespace {

double seconds(std::chrono::duration<double> duration) { return duration.count(); }

// Returns how many of the drafts the matcher took without coming to its end. A failure of the grammar is left
// for the reply to meet, if it gets that far.
int follow_drafts(GrammarMatcher& matcher, std::span<const Token> drafts) {
  int followed = 0;
  try {
    while (followed < std::ssize(drafts) && matcher.accept(drafts[followed]) && !matcher.must_end())
      ++followed;
  } catch (const Error&) {
    return followed;
  }
  return followed;
}

}  // namespace

ReplyWriter::ReplyWriter(const Request& request, int max_tokens, const Tokenizer* tokenizer,
                         std::shared_ptr<EventQueue> events)
    : request_(request),
      tokens_(request.prompt),
      max_tokens_(max_tokens),
      text_(tokenizer, request.stop_strings, request.shown_tokens),
      reasoning_(request.reasoning),
      events_(std::move(events)) {
  outcome_.prompt_tokens = static_cast<int>(tokens_.size());
  if (!request.grammar) return;
  matcher_.emplace(request.grammar, request.end_tokens);
  for (const Token token : request.grammar_prefix) {
    if (!matcher_->accept(token)) fail("the given start of the reply doesn't fit the grammar; change either");
  }
}

void ReplyWriter::start(int cached_tokens) {
  if (started_) return;
  started_ = Clock::now();
  outcome_.cached_tokens = cached_tokens;
}

std::vector<uint32_t> ReplyWriter::token_mask() {
  return matcher_ && !grammar_is_complete() ? matcher_->token_mask() : std::vector<uint32_t>();
}

bool ReplyWriter::may_draft(Token token) const {
  return token >= 0 && std::ranges::count(request_.end_tokens, token) == 0;
}

int ReplyWriter::possible_drafts(std::span<const Token> drafts) const {
  drafts = {drafts.begin(),
            std::ranges::find_if_not(drafts, [this](Token token) { return may_draft(token); })};
  if (!matcher_ || drafts.empty()) return static_cast<int>(drafts.size());
  GrammarMatcher ahead = *matcher_;
  return follow_drafts(ahead, drafts);
}

std::optional<std::vector<uint32_t>> ReplyWriter::token_mask_after(std::span<const Token> drafts) const {
  if (!matcher_) return std::vector<uint32_t>();
  GrammarMatcher ahead = *matcher_;
  if (follow_drafts(ahead, drafts) < std::ssize(drafts)) return std::nullopt;
  try {
    return ahead.token_mask();
  } catch (const Error&) {
    return std::nullopt;
  }
}

void ReplyWriter::count_drafts(int drafted, int accepted) {
  outcome_.drafted_tokens += drafted;
  outcome_.accepted_tokens += accepted;
}

void ReplyWriter::add_sampled(const StepResult::Output& output) {
  if (grammar_is_complete()) return end(Outcome::Reason::kStop);  // The prompt had all of it.
  if (matcher_ && !matcher_->accept(output.token)) {
    fail("the device sampled token {}, which the grammar forbids; try --device cpu", output.token);
  }
  const Clock::time_point now = Clock::now();
  if (!first_sampled_) first_sampled_ = now;
  outcome_.prompt_seconds = seconds(*first_sampled_ - *started_);
  outcome_.generation_seconds = seconds(now - *first_sampled_);

  add(output.token, output.log_probability, output.alternatives);
  close_spent_reasoning();
}

void ReplyWriter::add(Token token, float logprob, std::span<const TokenLogProbability> alternatives) {
  tokens_.push_back(token);
  outcome_.generated_tokens += 1;
  if (std::ranges::count(request_.end_tokens, token) > 0) outcome_.end_token = token;

  Event event{.token = token, .text = outcome_.end_token ? "" : text_.push(token)};
  if (request_.top_logprobs) {
    event.logprobs = Event::Logprobs{logprob};
    for (const auto& [other, its_logprob] : alternatives) {
      if (std::ssize(event.logprobs->top) < *request_.top_logprobs)
        event.logprobs->top.push_back({other, its_logprob});
    }
  }
  reasoning_.push(event.text);
  events_->push(std::move(event));

  if (outcome_.end_token || text_.stopped() || grammar_is_complete()) end(Outcome::Reason::kStop);
  if (outcome_.generated_tokens == max_tokens_) end(Outcome::Reason::kLength);
}

void ReplyWriter::close_spent_reasoning() {
  if (!reasoning_.over_budget() || text_.inside_character()) return;
  reasoning_.lift_budget();
  for (const Token token : request_.reasoning.closing_tokens) {
    // A grammar may have no room for the white space around the marker.
    if (ended_ || (matcher_ && !matcher_->accept(token))) continue;
    add(token, 0, std::array{TokenLogProbability{token, 0}});
  }
}

void ReplyWriter::end(Outcome::Reason reason) {
  if (std::exchange(ended_, true)) return;
  if (started_ && !first_sampled_) outcome_.prompt_seconds = seconds(Clock::now() - *started_);
  std::string rest = text_.finish();
  outcome_.reason = reason;
  outcome_.stop_string = text_.stop_string();
  outcome_.reasoning_tokens = reasoning_.tokens();
  events_->push({.text = std::move(rest), .outcome = outcome_});
}

void ReplyWriter::end(std::exception_ptr error) {
  if (!std::exchange(ended_, true)) events_->close(std::move(error));
}

}  // namespace ruddle
