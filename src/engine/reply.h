// Carries one request's events from the engine's thread to the caller's.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>

#include "engine/request.h"

namespace ruddle {

class EventQueue {
 public:
  void push(Event event);
  // Readers get the error once they have had the events before it.
  void close(std::exception_ptr error);
  std::optional<Event> pop(std::chrono::milliseconds timeout);
  void on_ready(std::function<void()> wake);

  void cancel() { cancelled_ = true; }
  bool cancelled() const { return cancelled_; }

 private:
  void wake_reader();

  std::mutex wake_mutex_;  // Held during a call of wake_, which may then use pop().
  std::function<void()> wake_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Event> events_;
  std::exception_ptr error_;
  std::atomic<bool> cancelled_ = false;
};

// The caller's end. It may outlive the Engine, and dropping it cancels the request.
class Reply {
 public:
  explicit Reply(std::shared_ptr<EventQueue> events) : events_(std::move(events)) {}
  Reply(Reply&&) = default;
  ~Reply();

  // Each throws if the request failed. The event with an outcome is the last.
  Event next();
  std::optional<Event> next(std::chrono::milliseconds timeout) { return events_->pop(timeout); }
  // Empty if there is no event yet.
  std::optional<Event> poll() { return next({}); }
  // Calls `wake` after each new event or failure, on the engine's thread, and at once if one is waiting. It
  // should only post to the reader's thread, and must not drop this Reply. No call outlasts the Reply.
  void on_ready(std::function<void()> wake) { events_->on_ready(std::move(wake)); }
  // Skips to the last event.
  Outcome wait();

  // From any thread. Events still come, up to the last.
  void cancel();

 private:
  std::shared_ptr<EventQueue> events_;
};

}  // namespace ruddle
