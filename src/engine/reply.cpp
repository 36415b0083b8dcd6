#include "engine/reply.h"

#include <utility>

namespace ruddle {

void EventQueue::push(Event event) {
  {
    const std::scoped_lock lock(mutex_);
    events_.push_back(std::move(event));
  }
  changed_.notify_all();
}

void EventQueue::close(std::exception_ptr error) {
  {
    const std::scoped_lock lock(mutex_);
    error_ = std::move(error);
  }
  changed_.notify_all();
}

std::optional<Event> EventQueue::pop(std::chrono::milliseconds timeout) {
  std::unique_lock lock(mutex_);
  if (!changed_.wait_for(lock, timeout, [this] { return !events_.empty() || error_; })) return std::nullopt;
  if (events_.empty()) std::rethrow_exception(error_);
  Event event = std::move(events_.front());
  events_.pop_front();
  return event;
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
