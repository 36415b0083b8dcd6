#include "capi/local_request.h"

#include <algorithm>

#include "base/printable.h"
#include "server/routes.h"

namespace ruddle::capi {
namespace {

const server::Route& route_for(const server::RequestHead& head) {
  static const auto* const kRoutes =
      new server::Routes(server::all_routes());  // Handlers may outlast main().
  for (const server::Route& route : *kRoutes) {
    if (route.method == head.method && std::ranges::count(route.paths, head.path) > 0) return route;
  }
  throw Failure(RUDDLE_ERROR_INVALID, fmt::format("there is no route {} {} a body", printable(head.path),
                                                  head.method == "GET" ? "without" : "with"));
}

std::optional<Failure> handle(const server::Route& route, server::Exchange& exchange,
                              server::ServedModels& models) {
  try {
    route.handle(exchange, models);
    return std::nullopt;
  } catch (const server::ClientGone&) {
    return std::nullopt;
  } catch (const server::ApiError& error) {
    if (error.code() == "context_length_exceeded") return Failure(RUDDLE_ERROR_TOO_LONG, error.what());
    return Failure(error.status() < 500 ? RUDDLE_ERROR_INVALID : RUDDLE_ERROR_FAILED, error.what());
  } catch (const std::bad_alloc&) {
    return Failure(RUDDLE_ERROR_NO_MEMORY, "out of memory");
  } catch (const std::exception& error) {
    return Failure(RUDDLE_ERROR_FAILED, error.what());
  }
}

}  // namespace

LocalRequest::LocalRequest(server::ServedModels& models, const std::string& route,
                           std::optional<std::string> body) {
  const server::RequestHead head = {.method = body ? "POST" : "GET", .path = route};
  handler_ = std::thread(
      [this, &models, &found = route_for(head), head, text = std::move(body).value_or("")]() mutable {
        server::Exchange exchange(head, std::move(text), *this, {});
        finish(handle(found, exchange, models));
      });
}

LocalRequest::~LocalRequest() {
  stop({RUDDLE_ERROR_CANCELLED, ""});
  handler_.join();
}

ruddle_status LocalRequest::next(std::optional<std::chrono::milliseconds> timeout, std::string& json) {
  std::unique_lock lock(mutex_);
  const auto has_news = [this] { return !events_.empty() || finished_ || failure_; };
  if (!timeout) {
    changed_.wait(lock, has_news);
  } else if (!changed_.wait_for(lock, *timeout, has_news)) {
    return RUDDLE_WAITING;
  }
  if (events_.empty() && failure_) throw *failure_;
  if (events_.empty()) return RUDDLE_DONE;
  json = std::move(events_.front());
  events_.pop_front();
  return RUDDLE_OK;
}

void LocalRequest::stop(const Failure& reason) {
  const std::scoped_lock lock(mutex_);
  if (finished_ || failure_) return;
  failure_ = reason;
  events_.clear();
  if (on_gone_) on_gone_();
  changed_.notify_all();
}

bool LocalRequest::has_finished() const {
  const std::scoped_lock lock(mutex_);
  return finished_;
}

void LocalRequest::wait_for_handler() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return finished_; });
}

// Each call has one whole server-sent event, whose JSON is on its last line.
void LocalRequest::write(std::string_view bytes) {
  if (const size_t start = bytes.find('{'); start != std::string_view::npos)
    add_event(std::string(bytes.substr(start, bytes.rfind('}') + 1 - start)));
}

bool LocalRequest::client_gone() const {
  const std::scoped_lock lock(mutex_);
  return failure_.has_value();
}

void LocalRequest::on_client_gone(std::function<void()> callback) {
  const std::scoped_lock lock(mutex_);
  on_gone_ = std::move(callback);
}

void LocalRequest::add_event(std::string json) {
  const std::scoped_lock lock(mutex_);
  if (!failure_) events_.push_back(std::move(json));
  changed_.notify_all();
}

void LocalRequest::finish(std::optional<Failure> failure) {
  const std::scoped_lock lock(mutex_);
  if (!failure_) failure_ = std::move(failure);
  finished_ = true;
  changed_.notify_all();
}

}  // namespace ruddle::capi
