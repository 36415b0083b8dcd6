#pragma once

#include <condition_variable>
#include <cstddef>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

namespace ruddle {

// Runs jobs in order on a thread of its own, so that a slow disk holds nobody up.
class DiskWorker {
 public:
  DiskWorker() : thread_([this] { run(); }) {}
  // Finishes every job.
  ~DiskWorker();

  // The job holds so many bytes of memory until it is done, and doesn't throw.
  void add(size_t bytes, std::function<void()> job);
  bool is_behind() const;
  void wait_while_behind();

 private:
  struct Job {
    size_t bytes;
    std::function<void()> run;
  };

  void run();

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Job> jobs_;
  size_t bytes_ = 0;
  bool closing_ = false;
  std::thread thread_;
};

}  // namespace ruddle
