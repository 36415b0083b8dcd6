#include "engine/scheduler.h"

#include <algorithm>

#include "base/error.h"
#include "cache/prefix_store.h"
#include "engine/speculation/speculator.h"

namespace ruddle {
namespace {

// So many can each have a row, an output and their exact pages in every step.
int most_running(const StepLimits& limits) {
  const int most = std::min({limits.sequences, limits.rows, limits.outputs});
  return limits.exact_pages > 0 ? std::min(most, limits.exact_pages / kExactPagesPerSequence) : most;
}

}  // namespace

int most_prompt_rows_at(int depth) {
  const int rows = static_cast<int>(std::max<int64_t>(kMostPromptWork / std::max(depth, 1), 1));
  return rows > kPageTokens ? rows - rows % kPageTokens : rows;  // Kernels work in whole tiles.
}

Scheduler::Scheduler(const Options& options)
    : options_(options),
      most_running_(most_running(options.limits)),
      cache_(options.limits, options.local_layers) {
  RUDDLE_INVARIANT(most_running_ > 0);
}

std::optional<Step> Scheduler::next_step() {
  RUDDLE_INVARIANT(steps_in_flight() <= 1);
  // Where its sequences go on depends on how many of the drafts were right.
  if (!in_flight_.empty() && in_flight_.back().drafts > 0) return std::nullopt;
  remove_ended(waiting_);
  remove_ended(running_);
  for (const auto& [arrival, sequence] : running_) sequence->settle(cache_);
  if (!grow_running()) return std::nullopt;
  admit();
  if (speculator_ && !speculate()) return std::nullopt;

  Step step;
  const bool only_decodes =
      std::ranges::all_of(running_, [](const auto& entry) { return entry.second->is_decoding(); });
  Flight flight = {.slices = fill(step), .only_decodes = only_decodes};
  if (flight.slices.empty()) return std::nullopt;
  for (const auto& [sequence, slice] : flight.slices) flight.drafts += static_cast<int>(slice.drafts.size());
  in_flight_.push_back(std::move(flight));
  totals_.steps += 1;
  return step;
}

void Scheduler::remove_ended(Queue& sequences) {
  std::erase_if(sequences, [this](const auto& entry) {
    Sequence& sequence = *entry.second;
    if (sequence.reply().cancelled()) sequence.reply().end(Outcome::Reason::kCancelled);
    if (!sequence.reply().ended()) return false;
    if (store_ && sequence.broken()) store_->forget(sequence.reply().tokens());
    if (store_) store_->save_later(sequence.shared_tokens());
    release(sequence);
    const Outcome& outcome = sequence.reply().outcome();
    totals_.requests += 1;
    totals_.cached_tokens += outcome.cached_tokens;
    totals_.prompt_seconds += outcome.prompt_seconds;
    totals_.generation_seconds += outcome.generation_seconds;
    return true;
  });
}

void Scheduler::release(Sequence& sequence) {
  if (speculator_) speculator_->forget(sequence);
  sequence.release(cache_);
}

// False if the step in flight should come back first, as drafts follow on from its tokens.
bool Scheduler::speculate() {
  std::vector<Sequence*> sequences;
  sequences.reserve(running_.size());
  for (const auto& [arrival, sequence] : running_) sequences.push_back(sequence.get());
  speculator_->follow(sequences);
  if (!in_flight_.empty()) return !speculator_->is_worth_waiting(sequences);
  speculator_->propose(sequences, cache_);
  return true;
}

// False if pages are short and a result must come back first: it may free some, and the request that
// gives way must have its last token.
bool Scheduler::grow_running() {
  const auto grows = [this](const auto& entry) { return entry.second->grow(cache_); };
  while (!std::ranges::all_of(running_, grows)) {
    if (!in_flight_.empty()) return false;
    const auto latest = std::prev(running_.end());
    release(*latest->second);
    waiting_.insert(running_.extract(latest));
    totals_.preemptions += 1;
  }
  return true;
}

// Nobody overtakes a request that is short of room. One that waits for another to compute their common prefix
// may be overtaken, but keeps its place.
void Scheduler::admit() {
  int places = most_running_ - static_cast<int>(running_.size());
  for (auto next = waiting_.begin(); next != waiting_.end() && places > 0; --places) {
    const auto entry = next++;
    Sequence& sequence = *entry->second;
    if (has_leader(entry->first, sequence)) continue;
    if (!has_room_to_sample(sequence)) return;
    // Trying looks up its whole prompt, which is too much for every token of the others.
    const Refusal refusal{entry->first, totals_.requests + totals_.preemptions, totals_.prompt_tokens,
                          totals_.steps / kPageTokens};
    if (refusal == last_refusal_) return;
    if (store_ && !store_->restore_some(cache_, sequence.reusable_tokens())) return;
    // With no page to spare for each of the others, it would soon be preempted.
    if (!sequence.start(cache_, static_cast<int>(running_.size()))) {
      last_refusal_ = refusal;
      return;
    }
    running_.insert(waiting_.extract(entry));
  }
}

bool Scheduler::has_leader(uint64_t arrival, const Sequence& sequence) const {
  return std::any_of(running_.begin(), running_.lower_bound(arrival),
                     [&](const auto& earlier) { return earlier.second->leads(sequence, cache_); });
}

bool Scheduler::has_room_to_sample(const Sequence& sequence) const {
  int adjustments = sequence.most_adjustments(options_.vocabulary_size);
  for (const auto& [arrival, other] : running_)
    adjustments += other->most_adjustments(options_.vocabulary_size);
  return adjustments <= options_.limits.adjustments;
}

// Decoding comes first, so that a long prompt slows the other streams but never stalls them.
Scheduler::Slices Scheduler::fill(Step& step) {
  Slices slices;
  StepLimits room = options_.limits;
  const auto append = [&](const std::shared_ptr<Sequence>& sequence, int most_rows) {
    if (const auto slice = sequence->append_to(step, cache_, room, most_rows))
      slices.emplace_back(sequence, *slice);
  };

  std::vector<std::shared_ptr<Sequence>> prompts;
  int deepest = 0, later_rows = 0;
  for (const auto& [arrival, sequence] : running_) {
    if (sequence->is_decoding()) {
      append(sequence, 1);
    } else if (sequence->rows_left() > 0) {
      if (!prompts.empty()) later_rows += std::min(sequence->rows_left(), room.rows);
      prompts.push_back(sequence);
      deepest = std::max(deepest, sequence->depth());
    }
  }
  if (prompts.empty()) return slices;
  if (options_.whole_prompts) {
    for (const auto& sequence : prompts) {
      if (sequence->rows_left() <= room.rows) append(sequence, room.rows);
    }
    totals_.prompt_tokens += options_.limits.rows - room.rows;
    return slices;
  }

  // The earliest prompt leaves up to half of the rows to the others, of which the shortest go first.
  room.rows = std::min({room.rows, most_prompt_rows_at(deepest),
                        slices.empty() ? kUnlimited : options_.prompt_rows_beside_decoding});
  const int rows_before = room.rows;
  append(prompts.front(), room.rows - std::min(later_rows, room.rows / 2));
  std::sort(prompts.begin() + 1, prompts.end(),
            [](const auto& a, const auto& b) { return a->rows_left() < b->rows_left(); });
  for (const auto& sequence : std::span(prompts).subspan(1)) append(sequence, room.rows);
  totals_.prompt_tokens += rows_before - room.rows;
  return slices;
}

bool Scheduler::needs_masks() const {
  return std::ranges::any_of(in_flight_.back().slices,
                             [](const auto& part) { return part.first->needs_mask(part.second); });
}

void Scheduler::add_masks(Step& step) {
  RUDDLE_INVARIANT(steps_in_flight() == 1);
  for (auto& [sequence, slice] : in_flight_.back().slices) sequence->add_masks(step, slice);
}

void Scheduler::finish_step(const StepResult& result) {
  const Flight& flight = in_flight_.front();
  if (speculator_)
    speculator_->note_step(flight.only_decodes ? static_cast<int>(flight.slices.size()) : 0, flight.drafts);
  const auto add_to_totals = [this](const Outcome& outcome, int64_t sign) {
    totals_.generated_tokens += sign * outcome.generated_tokens;
    totals_.drafted_tokens += sign * outcome.drafted_tokens;
    totals_.accepted_tokens += sign * outcome.accepted_tokens;
  };
  for (const auto& [sequence, slice] : flight.slices) {
    add_to_totals(sequence->reply().outcome(), -1);
    sequence->accept(slice, result, cache_);
    add_to_totals(sequence->reply().outcome(), 1);
  }
  in_flight_.pop_front();
}

void Scheduler::abandon(const std::exception_ptr& error) {
  cache_.stop_checkpoints();
  if (speculator_) speculator_->abandon();
  for (Queue* sequences : {&waiting_, &running_}) {
    for (const auto& [arrival, sequence] : *sequences) sequence->reply().end(error);
    remove_ended(*sequences);
  }
  in_flight_.clear();
}

EngineMetrics Scheduler::metrics() const {
  EngineMetrics metrics = totals_;
  metrics.waiting = static_cast<int>(waiting_.size());
  metrics.running = static_cast<int>(running_.size());
  metrics.pages_used = cache_.pool().used_pages();
  metrics.pages_cached = cache_.pool().cached_pages();
  metrics.pages_free = cache_.pool().free_pages();
  metrics.exact_pages_used = cache_.exact().pool().used_pages();
  if (const Checkpoints* checkpoints = cache_.checkpoints()) {
    metrics.checkpoints = checkpoints->shelf().size();
    metrics.checkpoint_bytes = checkpoints->shelf().bytes();
  }
  metrics.restored_tokens = store_ ? store_->restored_tokens() : 0;
  return metrics;
}

}  // namespace ruddle
