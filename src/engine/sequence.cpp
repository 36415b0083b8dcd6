#include "engine/sequence.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "base/error.h"
#include "engine/speculation/options.h"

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

}  // namespace

Sequence::Sequence(Request request, int context, const Tokenizer* tokenizer,
                   std::shared_ptr<EventQueue> events)
    : request_(std::move(request)),
      prompt_size_(static_cast<int>(request_.prompt.size())),
      max_tokens_(std::min(request_.max_tokens, context - prompt_size_)),
      reply_(request_, max_tokens_, tokenizer, std::move(events)),
      adjustments_(request_.sampler, request_.prompt),
      next_scored_(request_.scoring.first_position) {}

// The next token counts while it is still on the device. The last one sampled is never evaluated.
int Sequence::known_positions() const {
  const int known = std::max(static_cast<int>(reply_.tokens().size()), table_.filled + 1);
  return std::min(known, prompt_size_ + std::max(max_tokens_ - 1, 0));
}

bool Sequence::scores_after(int position) const {
  return position >= next_scored_ && position < prompt_size_;
}

bool Sequence::samples_after(int position) const {
  return max_tokens_ > 0 && position >= std::ssize(reply_.tokens()) - 1;
}

// A position whose logits are needed has to be evaluated again.
std::span<const Token> Sequence::reusable_tokens() const {
  if (!request_.reuse_prefix) return {};
  const std::span<const Token> tokens = reply_.tokens();
  return tokens.first(next_scored_ < prompt_size_ ? next_scored_ : tokens.size() - 1);
}

std::span<const Token> Sequence::shared_tokens() const {
  if (!table_.shares || broken_) return {};
  return std::span(reply_.tokens()).first(std::min<size_t>(table_.filled, reply_.tokens().size()));
}

bool Sequence::leads(const Sequence& other, const PrefixCache& cache) const {
  if (!table_.shares || is_decoding()) return false;
  const std::vector<Token>& tokens = reply_.tokens();
  const auto common = std::ranges::mismatch(tokens, other.reusable_tokens()).in1 - tokens.begin();
  return cache.will_offer(table_, static_cast<int>(common));
}

bool Sequence::start(PrefixCache& cache, int spare_pages) {
  const std::span<const Token> prefix = reusable_tokens();
  // However it begins, the first token with an output sees all its recent pages exactly.
  const int output_window = std::max(static_cast<int>(prefix.size()) / kPageTokens + 1 - kRecentPages, 0);
  std::optional<PageTable> table =
      cache.open({.prefix = prefix,
                  .positions = known_positions(),
                  .spare_pages = spare_pages,
                  .shares = request_.reuse_prefix,
                  .last_page_without_window = page_without_window_.value_or(output_window),
                  .boundaries = request_.checkpoints});
  if (!table) return false;
  table_ = *std::move(table);
  if (!page_without_window_) page_without_window_ = table_.began_without_window ? table_.shared_pages : 0;
  reply_.start(table_.filled - table_.rows_to_repair);
  return true;
}

void Sequence::release(PrefixCache& cache) {
  if (broken_) cache.condemn(table_);
  cache.close(table_, reply_.tokens());
}

std::optional<Sequence::Slice> Sequence::append_to(Step& step, PrefixCache& cache, StepLimits& room,
                                                   int most_rows) {
  const std::vector<Token>& tokens = reply_.tokens();
  const int first_position = table_.next_position();
  const int end = first_position + std::min({most_rows, room.rows, rows_left(), cache.most_rows(table_)});
  Slice slice{.end_position = first_position, .first_output = static_cast<int>(step.outputs.size())};
  while (slice.end_position < end) {
    const int position = slice.end_position;
    const Token token =
        position < std::ssize(tokens) ? tokens[position] : sampled_by_previous_step(sampling_output_);
    if (scores_after(position) || samples_after(position)) {
      if (slice.outputs == room.outputs) break;
      slice.outputs += 1;
      slice.samples = samples_after(position);
      sampling_output_ = static_cast<int>(step.outputs.size());
      step.outputs.push_back(output_after(position));
      step.outputs.back().row = static_cast<int>(step.tokens.size());
    }
    step.tokens.push_back(token);
    slice.end_position += 1;
    if (slice.end_position >= request_.one_by_one_from) break;
  }
  const int rows = slice.end_position - first_position;
  if (rows == 0) return std::nullopt;

  if (!drafts_.empty()) append_drafts(step, cache, slice);
  const auto drafts = static_cast<int>(slice.drafts.size());
  step.sequences.push_back(cache.advance(table_, rows + drafts, drafts));
  room.rows -= rows + drafts;
  room.outputs -= slice.outputs + drafts;
  return slice;
}

int Sequence::make_room_for_drafts(PrefixCache& cache, int most) {
  most = std::min({most, most_drafts(), cache.most_tentative_rows(), cache.most_rows(table_) - 1});
  if (cache.grow(table_, table_.filled + 1 + most)) return most;
  return static_cast<int>(table_.pages.size()) * kPageTokens - table_.filled - 1;
}

std::optional<Step::Sequence> Sequence::head_row(PrefixCache& cache, int guesses) {
  if (guesses >= cache.most_rows(table_)) return std::nullopt;
  return cache.draft(table_, guesses);
}

// Earlier sequences of the step may have taken spare pages that the drafts were counting on.
void Sequence::append_drafts(Step& step, const PrefixCache& cache, Slice& slice) {
  slice.drafts = std::exchange(drafts_, {});
  slice.usable_drafts = std::min(static_cast<int>(slice.drafts.size()), cache.most_rows(table_) - 1);
  slice.drafts.resize(slice.usable_drafts);
  for (size_t i = 0; i < slice.drafts.size(); ++i) {
    step.outputs.push_back(draw_after(std::span(slice.drafts).first(i + 1)));
    step.outputs.back().row = static_cast<int>(step.tokens.size());
    step.tokens.push_back(slice.drafts[i]);
  }
}

Step::Output Sequence::output_after(int position) const {
  Step::Output output{.wants_token = false};
  if (samples_after(position)) {
    const Token on_device = sampled_by_previous_step(0);
    output = draw_after({&on_device, position < std::ssize(tokens()) ? 0U : 1U});
  }
  output.wants_logits = scores_after(position);
  return output;
}

// Nothing here depends on whether the tokens are drafts, so neither does the token that is drawn.
Step::Output Sequence::draw_after(std::span<const Token> drafts) const {
  const Sampler& sampler = request_.sampler;
  return {.sampling = sampler.settings,
          .draw_key = draw_key(sampler.seed, static_cast<int>(tokens().size() + drafts.size()) - 1),
          .adjustments = adjustments_.after(tokens(), drafts),
          .penalize_row_token = sampler.has_penalties() && !drafts.empty() && drafts.back() < 0,
          .wants_log_probabilities = request_.top_logprobs.has_value(),
          .alternatives = request_.top_logprobs.value_or(0)};
}

int Sequence::adjustments_of_draft() const {
  return request_.sampler.most_adjustments(static_cast<int>(tokens().size()) + kMostDrafts, kUnlimited);
}

// Tokens that were forced since the step was made take the place of its own.
bool Sequence::gives_next_token(const Slice& slice) const {
  return slice.samples && !reply_.ended() && slice.end_position == std::ssize(reply_.tokens());
}

void Sequence::add_masks(Step& step, Slice& slice) {
  if (!gives_next_token(slice)) return;
  const std::span outputs = std::span(step.outputs).subspan(slice.first_output + slice.outputs - 1);
  try {
    outputs[0].token_mask = reply_.token_mask();
  } catch (const std::exception&) {
    return reply_.end(std::current_exception());
  }
  for (int count = 1; count <= slice.usable_drafts; ++count) {
    if (auto mask = reply_.token_mask_after(std::span(slice.drafts).first(count))) {
      outputs[count].token_mask = *std::move(mask);
    } else {
      slice.usable_drafts = count - 1;
    }
  }
}

void Sequence::accept(const Slice& slice, const StepResult& result, PrefixCache& cache) {
  try {
    // A slice's outputs are those of its last rows.
    const std::span outputs = std::span(result.outputs).subspan(slice.first_output);
    for (int i = 0; i < slice.outputs && !reply_.ended(); ++i) {
      const int position = slice.end_position - slice.outputs + i;
      if (scores_after(position)) accept_logits(position, outputs[i].logits);
    }
    if (gives_next_token(slice)) accept_tokens(slice, outputs.subspan(slice.outputs - 1));
    if (max_tokens_ == 0 && slice.end_position == prompt_size_) reply_.end(Outcome::Reason::kLength);
  } catch (const std::exception&) {
    reply_.end(std::current_exception());
  }
  adjustments_.follow(tokens());
  if (slice.drafts.empty()) return;
  // The reply's last token is left to evaluate, as after a plain step.
  std::span<const Token> added = std::span(tokens()).subspan(slice.end_position);
  if (!added.empty()) added = added.first(added.size() - 1);
  const auto kept = std::ranges::mismatch(slice.drafts, added).in1 - slice.drafts.begin();
  cache.take_back(table_, static_cast<int>(std::ssize(slice.drafts) - kept));
}

// The draw after a draft counts if the draw before it gave that very token.
void Sequence::accept_tokens(const Slice& slice, std::span<const StepResult::Output> outputs) {
  reply_.count_drafts(static_cast<int>(slice.drafts.size()), 0);
  for (int i = 0;; ++i) {
    const bool is_right = i < slice.usable_drafts && outputs[i].token == slice.drafts[i];
    if (is_right) reply_.count_drafts(0, 1);
    accept_token(slice.end_position - 1 + i, outputs[i]);
    const bool forced_more = std::ssize(tokens()) > slice.end_position + i + 1;
    if (!is_right || forced_more || reply_.ended()) return;
  }
}

void Sequence::accept_logits(int position, std::span<const float> logits) {
  const auto is_sound = [](float logit) { return logit < std::numeric_limits<float>::infinity(); };
  if (!std::ranges::all_of(logits, is_sound)) fail_on_broken_logits(position);
  request_.scoring.on_logits(position, logits);
  next_scored_ = position + 1;
}

void Sequence::accept_token(int position, const StepResult::Output& output) {
  if (output.token != kBrokenLogits) return reply_.add_sampled(output);
  const auto is_ban = [](const auto& entry) { return std::isinf(entry.second); };
  if (request_.grammar && std::ranges::any_of(request_.sampler.logit_bias, is_ban)) {
    fail("the logit bias bans every token that the grammar allows next; ban fewer");
  }
  fail_on_broken_logits(position);
}

void Sequence::fail_on_broken_logits(int position) {
  broken_ = true;
  fail(
      "the logits after {} tokens are NaN or infinite; the model file may be damaged, which --device "
      "reference would confirm",
      position + 1);
}

}  // namespace ruddle
