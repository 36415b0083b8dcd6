#pragma once

#include <atomic>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

namespace ruddle {

// Workers that spin just long enough to bridge the gap between two ops, and otherwise sleep.
class ThreadPool {
 public:
  // `threads` counts the caller. 0 takes default_thread_count() of base/cpu_count.h.
  explicit ThreadPool(int threads = 0);
  ~ThreadPool();
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;

  int size() const { return static_cast<int>(workers_.size()) + 1; }

  // Calls body(task, thread) for each task in [0, tasks), and returns when all are done. Tasks start in
  // order, on whichever thread is free; `thread` is in [0, size()). The first exception is rethrown once
  // all have run. One caller at a time, and never from inside a task.
  template <class Body>
  void for_each(int tasks, const Body& body) {
    run({tasks, &body, [](const void* erased, int task, int thread) {
           (*static_cast<const Body*>(erased))(task, thread);
         }});
  }

  // Lets a task wait for earlier tasks of its job, which count `pending` down to 0. That is cheaper than a
  // second job, and safe because those have all started.
  static void wait_for_earlier_tasks(std::atomic_ref<int> pending);

 private:
  struct Job {
    int tasks = 0;
    const void* body = nullptr;
    void (*call)(const void* body, int task, int thread) = nullptr;
  };

  // A condition that a thread spins on, then sleeps on.
  class Signal {
   public:
    template <class Ready>
    void wait(const Ready& ready);
    void notify();

   private:
    std::atomic<int> sleepers_ = 0;
    std::mutex mutex_;
    std::condition_variable changed_;
  };

  void run(const Job& job);
  void take_tasks(int thread);
  void work(int thread);
  void stop();

  Job job_;
  // A job ends when its tasks do, so a worker that the system has put aside delays nobody.
  alignas(64) std::atomic<int> unclaimed_ = 0;
  alignas(64) std::atomic<int> unfinished_ = 0;
  alignas(64) std::atomic<bool> stopping_ = false;
  Signal job_posted_;
  Signal job_done_;
  std::mutex error_mutex_;
  std::exception_ptr error_;
  std::vector<std::thread> workers_;
};

}  // namespace ruddle
