#include "engine/scheduler.h"

#include "base/error.h"

namespace ruddle {

std::optional<Step> Scheduler::next_step() {
  RUDDLE_INVARIANT(steps_in_flight() <= 1);
  remove_ended(waiting_);
  remove_ended(running_);
  admit();

  Step step;
  StepLimits room = limits_;
  Slices slices;
  // Decoding comes first, so that a long prompt slows the other streams but never stalls them.
  for (const bool decoding : {true, false}) {
    for (const std::shared_ptr<Sequence>& sequence : running_) {
      if (sequence->is_decoding() != decoding) continue;
      if (const auto slice = sequence->append_to(step, room)) slices.emplace_back(sequence, *slice);
    }
  }
  if (slices.empty()) return std::nullopt;
  in_flight_.push_back(std::move(slices));
  return step;
}

void Scheduler::finish_step(const StepResult& result) {
  for (const auto& [sequence, slice] : in_flight_.front()) sequence->accept(slice, result);
  in_flight_.pop_front();
}

void Scheduler::abandon(const std::exception_ptr& error) {
  for (auto* sequences : {&waiting_, &running_}) {
    for (const std::shared_ptr<Sequence>& sequence : *sequences) sequence->end(error);
    remove_ended(*sequences);
  }
  in_flight_.clear();
}

void Scheduler::remove_ended(std::deque<std::shared_ptr<Sequence>>& sequences) {
  for (const std::shared_ptr<Sequence>& sequence : sequences) {
    if (sequence->cancelled()) sequence->end(Outcome::Reason::kCancelled);
    if (sequence->ended()) sequence->release(cache_);
  }
  std::erase_if(sequences, [](const auto& sequence) { return sequence->ended(); });
}

void Scheduler::admit() {
  while (!waiting_.empty() && std::ssize(running_) < limits_.sequences && waiting_.front()->start(cache_)) {
    running_.push_back(std::move(waiting_.front()));
    waiting_.pop_front();
  }
}

}  // namespace ruddle
