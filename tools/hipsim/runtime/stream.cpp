#include "runtime/stream.h"

#include "machine/fault.h"

namespace ruddle::hipsim {

void Stream::enqueue(Work work) {
  if (!captured_) {
    queue_.push_back(std::move(work));
    return;
  }
  if (!capture_is_valid_) fault(Status::kCaptureInvalidated, "an earlier error spoiled the stream's capture");
  captured_->push_back(std::move(work));
}

void Stream::run_until(uint64_t mark) {
  while (!has_reached(mark)) {
    const Work work = std::move(queue_.front());
    queue_.pop_front();
    ++finished_;
    work();
  }
}

bool Stream::poll(uint64_t mark) {
  if (mark <= polled_mark_) run_until(mark);
  polled_mark_ = std::max(polled_mark_, mark);
  return has_reached(mark);
}

void Stream::begin_capture() {
  if (captured_) fault(Status::kIllegalState, "the stream is already capturing");
  captured_.emplace();
  capture_is_valid_ = true;
}

std::vector<Work> Stream::end_capture() {
  if (!captured_) fault(Status::kIllegalState, "the stream isn't capturing");
  std::vector<Work> work = *std::exchange(captured_, std::nullopt);
  if (!capture_is_valid_) fault(Status::kCaptureInvalidated, "an earlier error spoiled the stream's capture");
  return work;
}

}  // namespace ruddle::hipsim
