#include "server/http_connection.h"

#include <algorithm>
#include <array>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <thread>

#include "base/log.h"
#include "server/api_error.h"
#include "server/http_parser.h"
#include "server/outbox.h"

namespace ruddle::server {
namespace {

namespace asio = boost::asio;
using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using Failure = boost::system::error_code;
using Tcp = asio::ip::tcp;

// Longer than clients keep a connection, so that none sends a request just as it is closed.
constexpr auto kIdleLimit = 120s;
// For the same reason, a drain waits a moment for requests that are on their way.
constexpr auto kIdleLimitInDrain = 100ms;
// Closing with bytes unread would reset the connection, and the client might lose its answer.
constexpr auto kLingerLimit = 5s;
// After the timeout, a request must have kept up so many bytes a second.
constexpr double kSlowestUpload = 16 * kKiB;
// All the bodies in memory together may be as large as so many of the largest.
constexpr uint64_t kBodiesInMemory = 16;

// A read is nearly always pending, which is how a client's leaving is noticed.
class Connection final : public HttpConnection, public std::enable_shared_from_this<Connection> {
 public:
  Connection(ConnectionHost& host, Tcp::socket socket)
      : host_(host), options_(host.options), socket_(std::move(socket)), timer_(host.io) {}

  void start(bool is_one_too_many) override {
    await_request();
    if (is_one_too_many) {
      refuse(503, fmt::format("the server has {} connections already; --max-connections sets the limit",
                              options_.max_connections));
    }
  }

  void drain() override {
    if (outbox_) outbox_->close_afterwards();
    last_progress_ = Clock::now();
    watch_deadline();
  }

  void close() override {
    if (std::exchange(state_, State::kClosed) == State::kClosed) return;
    const std::shared_ptr<Connection> keep_alive = shared_from_this();
    if (outbox_) outbox_->lose_client();
    Failure ignored;
    std::ignore = socket_.close(ignored);
    timer_.cancel();
    release_request();
    host_.forget(this);
  }

 private:
  enum class State { kIdle, kReceiving, kAnswering, kLingering, kClosed };

  void await_request() {
    state_ = State::kIdle;
    last_progress_ = Clock::now();
    parser_ = std::make_shared<RequestParser>(options_.max_body_bytes);
    if (!input_.empty()) parse();
    read();
    watch_deadline();
  }

  void release_request() { host_.request_bytes -= std::exchange(request_bytes_, 0); }

  void read() {
    const bool has_enough_ahead = state_ == State::kAnswering && input_.size() > RequestParser::kMaxHeadBytes;
    if (state_ == State::kClosed || has_enough_ahead || std::exchange(is_reading_, true)) return;
    socket_.async_read_some(asio::buffer(buffer_), [self = shared_from_this()](Failure failure, size_t size) {
      self->is_reading_ = false;
      failure ? self->close() : self->received(size);
    });
  }

  void received(size_t size) {
    if (state_ != State::kLingering) input_.append(buffer_.data(), size);
    if (state_ == State::kIdle || state_ == State::kReceiving) parse();
    read();
    watch_deadline();
  }

  void parse() {
    last_progress_ = Clock::now();
    if (std::exchange(state_, State::kReceiving) == State::kIdle) request_start_ = last_progress_;
    try {
      if (!parser_->has_head()) {
        consume();
        if (!parser_->has_head()) return;
        if (std::optional<Response> answer = host_.service.screen(parser_->head())) {
          answer_early(*std::move(answer), parser_->is_done() && parser_->keeps_alive());
          return;
        }
        if (parser_->expects_continue() && !parser_->is_done()) send("HTTP/1.1 100 Continue\r\n\r\n");
      }
      consume();
      if (parser_->is_done()) hand_over();
    } catch (const ApiError& error) {
      refuse(error.status(), error.what());
    }
  }

  void consume() {
    const size_t before = parser_->body().size();
    parser_->consume(input_);
    const size_t added = parser_->body().size() - before;
    request_bytes_ += added;
    host_.request_bytes += added;
    if (added > 0 && host_.request_bytes / kBodiesInMemory > options_.max_body_bytes)
      throw ApiError(503, "too many large requests are under way; try again shortly");
  }

  void refuse(int status, const std::string& message) {
    answer_early(host_.service.refusal(parser_->head(), status, message), false);
  }

  void answer_early(Response response, bool keep_alive) {
    open_outbox(keep_alive);
    outbox_->respond(std::move(response));
  }

  void open_outbox(bool keep_alive) {
    state_ = State::kAnswering;
    const Outbox::Framing framing{.head_only = parser_->head().method == "HEAD",
                                  .chunked = parser_->is_http_1_1(),
                                  .keep_alive = keep_alive && !host_.is_draining};
    outbox_ = std::make_shared<Outbox>(framing, [&io = host_.io, weak = weak_from_this()] {
      asio::post(io, [weak] {
        if (const std::shared_ptr<Connection> self = weak.lock()) self->flush();
      });
    });
  }

  void hand_over() {
    open_outbox(parser_->keeps_alive());
    // The thread hands its references back, so that the connection is never destroyed there.
    auto handle = [self = shared_from_this(), parser = parser_, outbox = outbox_,
                   work = asio::make_work_guard(host_.io)]() mutable {
      ConnectionHost& host = self->host_;
      host.service.handle(parser->head(), std::move(parser->body()), *outbox);
      asio::post(host.io, [handled = std::move(self)] {
        handled->handler_.join();
        handled->outbox_->end_stream();
        handled->flush();
      });
    };
    try {
      handler_ = std::thread(std::move(handle));
    } catch (const std::system_error& error) {
      throw ApiError(503, fmt::format("can't start a thread for the request: {}", error.what()));
    }
  }

  void flush() {
    if (state_ != State::kAnswering) return;
    if (outbox_->has_overflowed()) {
      log_warning("dropped a client that fell {} behind its stream", format_bytes(Outbox::kMaxBacklog));
      close();
    } else if (output_.empty()) {
      if (std::string bytes = outbox_->take(); !bytes.empty()) {
        send(std::move(bytes));
      } else if (!handler_.joinable()) {
        finish_request();
      }
    }
    watch_deadline();
  }

  void send(std::string bytes) {
    output_ = std::move(bytes);
    send_from(0);
  }

  void send_from(size_t offset) {
    last_progress_ = Clock::now();
    socket_.async_write_some(asio::buffer(output_) + offset,
                             [self = shared_from_this(), offset](Failure failure, size_t size) {
                               failure ? self->close() : self->sent_up_to(offset + size);
                             });
  }

  void sent_up_to(size_t offset) {
    if (offset < output_.size()) {
      send_from(offset);
      return;
    }
    std::string().swap(output_);
    flush();
  }

  void finish_request() {
    release_request();
    has_served_ = true;
    if (std::exchange(outbox_, nullptr)->keeps_alive()) {
      await_request();
      return;
    }
    state_ = State::kLingering;
    last_progress_ = Clock::now();
    Failure ignored;
    std::ignore = socket_.shutdown(Tcp::socket::shutdown_send, ignored);
    read();
  }

  Clock::time_point deadline() const {
    const Clock::duration timeout = duration_of(options_.timeout_seconds);
    switch (state_) {
      case State::kIdle:
        if (host_.is_draining) return last_progress_ + kIdleLimitInDrain;
        return last_progress_ + (has_served_ ? kIdleLimit : timeout);
      case State::kReceiving:
        return std::min(last_progress_, request_start_ + duration_of(request_bytes_ / kSlowestUpload)) +
               timeout;
      case State::kAnswering:
        if (!output_.empty()) return last_progress_ + timeout;
        if (options_.heartbeat_seconds > 0 && outbox_->has_heartbeat())
          return last_progress_ + duration_of(options_.heartbeat_seconds);
        break;
      case State::kLingering:
        return last_progress_ + (host_.is_draining ? kIdleLimitInDrain : kLingerLimit);
      case State::kClosed:
        break;
    }
    return Clock::time_point::max();
  }

  // A deadline that moves later leaves the timer alone, so a token costs no call to set it.
  void watch_deadline() {
    const Clock::time_point next = deadline();
    if (next >= alarm_) return;
    timer_.expires_at(alarm_ = next);
    timer_.async_wait([self = shared_from_this()](Failure cancelled) {
      if (cancelled) return;
      self->alarm_ = Clock::time_point::max();
      if (Clock::now() >= self->deadline()) self->miss_deadline();
      self->watch_deadline();
    });
  }

  void miss_deadline() {
    if (state_ == State::kReceiving) {
      refuse(408, fmt::format("the request didn't arrive within {} s; --timeout sets the limit",
                              options_.timeout_seconds));
    } else if (state_ == State::kAnswering && output_.empty()) {
      last_progress_ = Clock::now();
      outbox_->beat();
      flush();
    } else {
      if (state_ == State::kAnswering)
        log_warning("dropped a client that read nothing for {} s", options_.timeout_seconds);
      close();
    }
  }

  ConnectionHost& host_;
  const HttpOptions& options_;
  Tcp::socket socket_;
  asio::steady_timer timer_;
  State state_ = State::kIdle;
  bool has_served_ = false;
  Clock::time_point request_start_;
  Clock::time_point last_progress_;
  Clock::time_point alarm_ = Clock::time_point::max();

  std::array<char, 16 * kKiB> buffer_;
  bool is_reading_ = false;
  std::string input_;  // What the parser hasn't taken.
  std::shared_ptr<RequestParser> parser_;
  uint64_t request_bytes_ = 0;

  std::thread handler_;
  std::shared_ptr<Outbox> outbox_;
  std::string output_;  // Empty unless a write is under way.
};

}  // namespace

std::shared_ptr<HttpConnection> make_connection(ConnectionHost& host, Tcp::socket socket) {
  return std::make_shared<Connection>(host, std::move(socket));
}

}  // namespace ruddle::server
