#pragma once

#include <chrono>
#include <cstdint>
#include <string>

namespace ruddle {

// Shows work on a number of bytes: a bar on a terminal's standard error, else a log line now and then.
// Work that ends at once shows nothing.
class ProgressBar {
 public:
  // A total of 0 stands for unknown. `done_before` doesn't count towards the speed.
  ProgressBar(std::string label, uint64_t total_bytes, uint64_t done_before = 0);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  void advance(uint64_t bytes);

 private:
  using Clock = std::chrono::steady_clock;
  void show();

  std::string label_;
  uint64_t total_;
  uint64_t done_before_;
  uint64_t done_;
  bool on_terminal_;
  bool shown_ = false;
  Clock::time_point start_ = Clock::now();
  Clock::time_point last_shown_ = start_;
};

}  // namespace ruddle
