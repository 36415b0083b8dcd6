#pragma once

#include <deque>
#include <exception>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "cache/prefix_cache.h"
#include "engine/sequence.h"
#include "ops/backend.h"

namespace ruddle {

// Decides what each step holds. Requests start in order of arrival, once there are pages for the longest
// that they may grow, so one that has started never waits for memory.
class Scheduler {
 public:
  explicit Scheduler(const StepLimits& limits) : limits_(limits), cache_(limits.pages) {}

  void add(std::shared_ptr<Sequence> sequence) { waiting_.push_back(std::move(sequence)); }

  // Empty if nothing can run until a result comes back. Call it with at most one step in flight.
  std::optional<Step> next_step();
  // Takes the result of the oldest step in flight.
  void finish_step(const StepResult& result);
  // Ends every request with this error.
  void abandon(const std::exception_ptr& error);

  int steps_in_flight() const { return static_cast<int>(in_flight_.size()); }
  bool idle() const { return waiting_.empty() && running_.empty() && in_flight_.empty(); }
  int available_pages() const { return cache_.available_pages(); }

 private:
  using Slices = std::vector<std::pair<std::shared_ptr<Sequence>, Sequence::Slice>>;

  void remove_ended(std::deque<std::shared_ptr<Sequence>>& sequences);
  void admit();

  StepLimits limits_;
  PrefixCache cache_;
  std::deque<std::shared_ptr<Sequence>> waiting_;
  std::deque<std::shared_ptr<Sequence>> running_;
  std::deque<Slices> in_flight_;
};

}  // namespace ruddle
