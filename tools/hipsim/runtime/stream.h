#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <vector>

namespace ruddle::hipsim {

using Work = std::function<void()>;

// A queue that does nothing until it is waited for: the latest that a real card may do the work.
class Stream {
 public:
  explicit Stream(int device) : device_(device) {}

  int device() const { return device_; }

  void enqueue(Work work);
  // A mark stands for all the work queued so far.
  uint64_t mark() const { return finished_ + queue_.size(); }
  bool has_reached(uint64_t mark) const { return finished_ >= mark; }
  void run_until(uint64_t mark);
  void finish() { run_until(mark()); }
  // A first poll finds queued work not ready, and the next one runs it, so that a polling loop ends.
  bool poll(uint64_t mark);

  bool is_capturing() const { return captured_.has_value(); }
  void begin_capture();
  void invalidate_capture() { capture_is_valid_ = false; }
  std::vector<Work> end_capture();

 private:
  int device_;
  std::deque<Work> queue_;
  uint64_t finished_ = 0;
  uint64_t polled_mark_ = 0;
  std::optional<std::vector<Work>> captured_;
  bool capture_is_valid_ = true;
};

}  // namespace ruddle::hipsim
