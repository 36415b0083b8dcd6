#include "backends/gpu/step_runner.h"

#include <algorithm>

#include "base/error.h"
#include "base/log.h"

namespace ruddle::gpu {
namespace {

// A longer step keeps the card busy while the host queues it, and seldom repeats its shape.
constexpr int kMostRecordedRows = 64;
constexpr size_t kMostRecordedShapes = 128;
constexpr size_t kMostGraphs = 2048;

// Whether the op can run while `sums` still lacks a hosted op's part: it doesn't need them, or only adds to
// them.
bool can_run_without(const Op& op, BufferId sums) {
  if (hosted_experts(op) != nullptr) return false;
  const BufferUse use = buffer_use(op);
  return std::ranges::count(use.reads, sums) == 0 && std::ranges::count(use.writes, sums) == 0 &&
         use.fills_part_of != sums;
}

}  // namespace

// A shape is recorded when it comes a second time, so that one-off steps don't pay for it.
void StepRunner::begin(const StepShape& shape) {
  shape_ = shape;
  current_ = nullptr;
  if (!record_steps_ || shape.rows > kMostRecordedRows) return;
  if ((recordings_.size() >= kMostRecordedShapes || graphs_ >= kMostGraphs) && !recordings_.contains(shape)) {
    driver_.wait_for_all();  // One of them may be running.
    recordings_.clear();
    graphs_ = 0;
  }
  const auto [entry, first_time] = recordings_.try_emplace(shape);
  if (!first_time) current_ = &entry->second;
}

void StepRunner::run(int first, int end) {
  Stretch next = {.first = first};
  for (int op = first; hosted_ != nullptr && op < end; ++op) {
    if (hosted_experts(program_.ops[op]) == nullptr || !program_.ops[op].runs_in_step(shape_.drafts))
      continue;
    next.end = op;
    next.hands_over = !hosted_->streams(shape_.rows);
    launch_or_replay(next);
    if (!next.hands_over) {
      hosted_->stream(op, shape_.rows);
      next = {.first = op + 1};
      continue;
    }
    // The card is still busy with the stretch above, so these few launches need no recording.
    next = {.taken_back = op, .first = end_of_overlap(op, end)};
    hosted_->start_hits(op, shape_.rows);
    pass_.launch(shape_, op + 1, next.first);
    hosted_->compute_misses(op, shape_.rows);
  }
  next.end = end;
  launch_or_replay(next);
}

void StepRunner::finish() {
  if (hosted_ != nullptr && !hosted_->streams(shape_.rows)) hosted_->update_cache();
}

// Shared experts run while the CPU has the routed ones.
int StepRunner::end_of_overlap(int hosted_op, int end) const {
  const BufferId sums = hosted_experts(program_.ops[hosted_op])->out;
  int op = hosted_op + 1;
  while (op < end && can_run_without(program_.ops[op], sums)) ++op;
  return op;
}

void StepRunner::launch(const Stretch& stretch) const {
  if (stretch.taken_back != kNone) hosted_->take_back(stretch.taken_back, shape_.rows);
  pass_.launch(shape_, stretch.first, stretch.end);
  if (stretch.hands_over) hosted_->hand_over(stretch.end, shape_.rows);
}

void StepRunner::launch_or_replay(const Stretch& stretch) {
  if (current_ != nullptr && record_steps_ && stretch.first < stretch.end) {
    Owned<Graph>& graph = (*current_)[stretch];
    if (!graph) graph = try_to_record(stretch);
    if (graph) return driver_.replay(graph.get());
  }
  launch(stretch);
}

Owned<Graph> StepRunner::try_to_record(const Stretch& stretch) {
  try {
    ++graphs_;
    return driver_.record([&] { launch(stretch); });
  } catch (const Error& error) {
    log_warning("steps can't be recorded, so decoding will be slower: {}", error.what());
    record_steps_ = false;
    return nullptr;
  }
}

}  // namespace ruddle::gpu
