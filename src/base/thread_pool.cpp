#include "base/thread_pool.h"

#include <chrono>
#include <system_error>
#include <utility>

#include "base/cpu_count.h"
#include "base/error.h"

namespace ruddle {
namespace {

// Longer than the serial stretches within a step, and a small part of a scheduler quota's 100 ms period.
constexpr std::chrono::microseconds kSpinTime{200};

void relax() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#else
  std::this_thread::yield();
#endif
}

// False if that takes longer than kSpinTime.
template <class Ready>
bool spin_until(const Ready& ready) {
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  do {
    for (int spin = 0; spin < 64; ++spin) {
      if (ready()) return true;
      relax();
    }
  } while (std::chrono::steady_clock::now() < deadline);
  return false;
}

}  // namespace

template <class Ready>
void ThreadPool::Signal::wait(const Ready& ready) {
  if (spin_until(ready)) return;
  std::unique_lock lock(mutex_);
  ++sleepers_;
  // Any wake-up leads back to spinning: if the job is gone already, the next one is near.
  if (!ready()) changed_.wait(lock);
  --sleepers_;
}

void ThreadPool::Signal::notify() {
  if (sleepers_ == 0) return;
  const std::scoped_lock lock(mutex_);
  changed_.notify_all();
}

ThreadPool::ThreadPool(int threads) {
  if (threads <= 0) threads = default_thread_count();
  try {
    for (int thread = 1; thread < threads; ++thread) workers_.emplace_back([this, thread] { work(thread); });
  } catch (const std::system_error& error) {
    stop();
    fail("can't start {} threads ({}); ask for fewer with -t", threads, error.what());
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  stopping_ = true;
  job_posted_.notify();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::run(const Job& job) {
  if (job.tasks <= 0) return;
  if (job.tasks == 1) {
    job.call(job.body, 0, 0);
    return;
  }
  job_ = job;
  unfinished_ = job.tasks;
  unclaimed_ = job.tasks;
  job_posted_.notify();
  take_tasks(0);
  const auto done = [this] { return unfinished_ == 0; };
  while (!done()) job_done_.wait(done);
  if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
}

void ThreadPool::wait_for_earlier_tasks(std::atomic_ref<int> pending) {
  const auto done = [&] { return pending == 0; };
  if (done() || spin_until(done)) return;
  // The task is a long one, or its thread needs this core.
  while (!done()) std::this_thread::sleep_for(kSpinTime / 4);
}

void ThreadPool::take_tasks(int thread) {
  int finished = 0;
  // job_ is read only while holding an unfinished task, which keeps the caller from replacing it.
  for (int left = unclaimed_--; left > 0; left = unclaimed_--, ++finished) {
    try {
      job_.call(job_.body, job_.tasks - left, thread);
    } catch (...) {
      const std::scoped_lock lock(error_mutex_);
      if (!error_) error_ = std::current_exception();
    }
  }
  if (finished > 0 && unfinished_.fetch_sub(finished) == finished) job_done_.notify();
}

void ThreadPool::work(int thread) {
  while (!stopping_) {
    job_posted_.wait([this] { return unclaimed_ > 0 || stopping_; });
    if (unclaimed_ > 0) take_tasks(thread);
  }
}

}  // namespace ruddle
