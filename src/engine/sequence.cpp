#include "engine/sequence.h"

#include <algorithm>
#include <limits>
#include <map>
#include <utility>

#include "base/arithmetic.h"
#include "base/error.h"

namespace ruddle {
namespace {

// SplitMix64's finalizer.
uint64_t mix(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9U;
  x = (x ^ (x >> 27)) * 0x94D049BB133111EBU;
  return x ^ (x >> 31);
}

uint64_t draw_key(uint64_t seed, int position) {
  return mix(mix(seed) + 0x9E3779B97F4A7C15U * (static_cast<uint64_t>(position) + 1));
}

[[noreturn]] void fail_on_broken_logits(int tokens) {
  fail(
      "the logits after {} tokens are NaN or infinite; the model file may be damaged, which --device "
      "reference "
      "would confirm",
      tokens);
}

}  // namespace

Sequence::Sequence(Request request, int context, const Tokenizer* tokenizer,
                   std::shared_ptr<EventQueue> events)
    : request_(std::move(request)),
      tokens_(std::move(request_.prompt)),
      prompt_size_(static_cast<int>(tokens_.size())),
      max_tokens_(std::min(request_.max_tokens, context - prompt_size_)),
      text_(tokenizer, request_.stop_strings, request_.shown_tokens),
      events_(std::move(events)) {
  outcome_.prompt_tokens = prompt_size_;
}

// The last token sampled is never evaluated.
int Sequence::positions() const { return prompt_size_ + std::max(max_tokens_ - 1, 0); }

bool Sequence::scores_after(int position) const {
  return position >= request_.scoring.first_position && position < prompt_size_;
}

bool Sequence::samples_after(int position) const { return max_tokens_ > 0 && position >= prompt_size_ - 1; }

bool Sequence::start(PrefixCache& cache) {
  // A position whose logits are needed has to be evaluated again.
  const int reusable = std::min(prompt_size_ - 1, request_.scoring.first_position);
  std::optional<PrefixCache::Lease> lease = cache.acquire(std::span(tokens_).first(reusable), positions());
  if (!lease) return false;
  pages_ = std::move(lease->pages);
  queued_ = outcome_.cached_tokens = lease->cached_tokens;
  started_ = Clock::now();
  return true;
}

// A step in flight may still write to the pages, but does so before any step that gets them next.
void Sequence::release(PrefixCache& cache) {
  cache.release(std::exchange(pages_, {}),
                std::span(tokens_).first(std::min<size_t>(queued_, tokens_.size())));
}

std::optional<Sequence::Slice> Sequence::append_to(Step& step, StepLimits& room) {
  const int first_position = queued_;
  const int first_output = static_cast<int>(step.outputs.size());
  while (queued_ < positions() && room.rows > 0) {
    const int position = queued_;
    const Token token =
        position < std::ssize(tokens_) ? tokens_[position] : sampled_by_previous_step(sampling_output_);
    if (scores_after(position) || samples_after(position)) {
      Step::Output output = output_after(position);
      if (room.outputs == 0 || std::ssize(output.adjustments) > room.adjustments) break;
      room.outputs -= 1;
      room.adjustments -= static_cast<int>(output.adjustments.size());
      sampling_output_ = static_cast<int>(step.outputs.size());
      output.row = static_cast<int>(step.tokens.size());
      step.outputs.push_back(std::move(output));
    }
    step.tokens.push_back(token);
    room.rows -= 1;
    queued_ += 1;
    if (samples_after(position) || queued_ >= request_.one_by_one_from) break;
  }
  if (queued_ == first_position) return std::nullopt;

  step.sequences.push_back({.rows = queued_ - first_position,
                            .first_position = first_position,
                            .pages = {pages_.begin(), pages_.begin() + ceil_div(queued_, kPageTokens)}});
  return Slice{queued_, first_output, static_cast<int>(step.outputs.size()) - first_output};
}

Step::Output Sequence::output_after(int position) const {
  Step::Output output{.wants_logits = scores_after(position), .wants_token = samples_after(position)};
  if (output.wants_token) {
    const Sampler& sampler = request_.sampler;
    output.sampling = sampler.settings;
    output.draw_key = draw_key(sampler.seed, position);
    output.adjustments = adjustments_after(position);
    output.penalize_row_token = sampler.has_penalties() && position >= std::ssize(tokens_);
  }
  return output;
}

// The window ends with the token at `position`, which tokens_ lacks while it is still on the device.
std::vector<LogitAdjustment> Sequence::adjustments_after(int position) const {
  const Sampler& sampler = request_.sampler;
  std::map<Token, LogitAdjustment> by_token;
  for (const auto& [token, bias] : sampler.logit_bias) by_token[token] = {token, 0, bias};
  if (sampler.has_penalties()) {
    for (const Token token : std::span(tokens_).subspan(std::max(position + 1 - sampler.penalty_window, 0))) {
      by_token.try_emplace(token, LogitAdjustment{token, 0, 0}).first->second.count += 1;
    }
  }
  std::vector<LogitAdjustment> adjustments;
  adjustments.reserve(by_token.size());
  for (const auto& [token, adjustment] : by_token) adjustments.push_back(adjustment);
  return adjustments;
}

void Sequence::accept(const Slice& slice, const StepResult& result) {
  try {
    // A slice's outputs are those of its last rows.
    for (int i = 0; i < slice.outputs && !ended_; ++i) {
      const int position = slice.end_position - slice.outputs + i;
      const StepResult::Output& output = result.outputs[slice.first_output + i];
      if (scores_after(position)) accept_logits(position, output.logits);
      if (samples_after(position)) accept_token(output.token);
    }
    if (slice.end_position == positions()) end(Outcome::Reason::kLength);
  } catch (const std::exception&) {
    end(std::current_exception());
  }
}

void Sequence::accept_logits(int position, std::span<const float> logits) const {
  const auto is_sound = [](float logit) { return logit < std::numeric_limits<float>::infinity(); };
  if (!std::ranges::all_of(logits, is_sound)) fail_on_broken_logits(position + 1);
  request_.scoring.on_logits(position, logits);
}

void Sequence::accept_token(Token token) {
  if (token == kBrokenLogits) fail_on_broken_logits(static_cast<int>(tokens_.size()));
  tokens_.push_back(token);
  const double seconds = std::chrono::duration<double>(Clock::now() - started_).count();
  if (++outcome_.generated_tokens == 1) outcome_.prompt_seconds = seconds;
  outcome_.generation_seconds = seconds - outcome_.prompt_seconds;

  const bool is_end_token = std::ranges::count(request_.end_tokens, token) > 0;
  events_->push({.token = token, .text = is_end_token ? "" : text_.push(token)});
  if (is_end_token) outcome_.end_token = token;
  outcome_.stop_string = text_.stop_string();
  if (is_end_token || text_.stopped()) end(Outcome::Reason::kStop);
}

void Sequence::end(Outcome::Reason reason) {
  if (std::exchange(ended_, true)) return;
  outcome_.reason = reason;
  events_->push({.text = text_.finish(), .outcome = outcome_});
}

void Sequence::end(std::exception_ptr error) {
  if (std::exchange(ended_, true)) return;
  queued_ = 0;  // What its pages hold must not be reused.
  events_->close(std::move(error));
}

}  // namespace ruddle
