#include "engine/reply.h"

#include <utility>

namespace ruddle {

void EventQueue::push(Event event) {
  {
    const std::scoped_lock lock(mutex_);
    events_.push_back(std::move(event));
  }
  wake_reader();
}

void EventQueue::close(std::exception_ptr error) {
  {
    const std::scoped_lock lock(mutex_);
    error_ = std::move(error);
  }
  wake_reader();
}

void EventQueue::wake_reader() {
  changed_.notify_all();
  const std::scoped_lock lock(wake_mutex_);
  if (wake_) wake_();
}

void EventQueue::on_ready(std::function<void()> wake) {
  const std::scoped_lock wake_lock(wake_mutex_);
  wake_ = std::move(wake);
  std::unique_lock lock(mutex_);
  const bool ready = !events_.empty() || error_;
  lock.unlock();
  if (ready && wake_) wake_();
}

std::optional<Event> EventQueue::pop(std::chrono::milliseconds timeout) {
  std::unique_lock lock(mutex_);
  const auto ready = [this] { return !events_.empty() || error_; };
  if (timeout.count() > 0) changed_.wait_for(lock, timeout, ready);
  if (!ready()) return std::nullopt;
  if (events_.empty()) std::rethrow_exception(error_);
  Event event = std::move(events_.front());
  events_.pop_front();
  return event;
}

Reply::~Reply() {
  if (!events_) return;
  events_->cancel();
  events_->on_ready(nullptr);
}

Event Reply::next() {
  while (true) {
    if (std::optional<Event> event = next(std::chrono::hours(1))) return *std::move(event);
  }
}

Outcome Reply::wait() {
  while (true) {
    if (const Event event = next(); event.outcome) return *event.outcome;
  }
}

void Reply::cancel() {
  if (events_) events_->cancel();
}

}  // namespace ruddle
