#include "cache/disk_worker.h"

#include <utility>

#include "base/units.h"

namespace ruddle {
namespace {

constexpr size_t kMostBytes = 64 * kMiB;

}  // namespace

DiskWorker::~DiskWorker() {
  {
    const std::scoped_lock lock(mutex_);
    closing_ = true;
  }
  changed_.notify_all();
  thread_.join();
}

void DiskWorker::add(size_t bytes, std::function<void()> job) {
  {
    const std::scoped_lock lock(mutex_);
    jobs_.push_back({bytes, std::move(job)});
    bytes_ += bytes;
  }
  changed_.notify_all();
}

bool DiskWorker::is_behind() const {
  const std::scoped_lock lock(mutex_);
  return bytes_ >= kMostBytes;
}

void DiskWorker::wait_while_behind() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return bytes_ < kMostBytes; });
}

void DiskWorker::run() {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [this] { return closing_ || !jobs_.empty(); });
    if (jobs_.empty()) return;
    const Job job = std::move(jobs_.front());
    jobs_.pop_front();
    lock.unlock();
    job.run();
    lock.lock();
    bytes_ -= job.bytes;
    changed_.notify_all();
  }
}

}  // namespace ruddle
