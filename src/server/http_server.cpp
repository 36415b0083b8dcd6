// Listens, admits connections, and drains them on a signal.
#include "server/http_server.h"

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/host_name.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/ip/v6_only.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <csignal>
#include <list>
#include <set>
#include <thread>

#include "base/error.h"
#include "base/log.h"
#include "base/platform.h"
#include "server/http_connection.h"

namespace ruddle::server {
namespace {

namespace asio = boost::asio;
using namespace std::chrono_literals;
using Failure = boost::system::error_code;
using Tcp = asio::ip::tcp;

// So many connections beyond the limit are told of it. Further ones are just closed.
constexpr int kConnectionsToRefuse = 128;

}  // namespace

// Once started, it belongs to its own thread, and others only post to that.
class HttpServer::Listener final : public ConnectionHost {
 public:
  Listener(HttpOptions given, HttpService& answerer);

  void run();
  void watch_signals();
  void drain_after(float seconds);
  void drain();
  void drop_all();
  void forget(HttpConnection* connection) override;

  asio::signal_set signals{io};
  asio::steady_timer drain_timer{io};
  std::thread thread;
  std::string url;
  bool is_loopback = true;

 private:
  void listen_on(const std::string& host, int& port);
  void accept(Tcp::acceptor& acceptor);
  void admit(Tcp::socket socket);
  void end_if_drained();

  std::list<Tcp::acceptor> acceptors_;
  std::set<HttpConnection*> connections_;
  bool has_had_signal_ = false;
};

HttpServer::Listener::Listener(HttpOptions given, HttpService& answerer)
    : ConnectionHost(std::move(given), answerer) {
  int port = options.port;
  for (const std::string& host : options.hosts) listen_on(host, port);
  const asio::ip::address first = acceptors_.front().local_endpoint().address();
  url = first.is_v6() ? fmt::format("http://[{}]:{}", first.to_string(), port)
                      : fmt::format("http://{}:{}", first.to_string(), port);
}

// A name such as localhost may stand for several addresses, of which the machine need not have all.
void HttpServer::Listener::listen_on(const std::string& host, int& port) {
  Failure failure;
  std::set<asio::ip::address> addresses;
  for (const auto& found : Tcp::resolver(io).resolve(host, "0", Tcp::resolver::passive, failure))
    addresses.insert(found.endpoint().address());
  const size_t acceptors_before = acceptors_.size();
  for (const asio::ip::address& address : addresses) {
    try {
      const Tcp::endpoint endpoint(address, port);
      Tcp::acceptor acceptor(io, endpoint.protocol());
      acceptor.set_option(Tcp::acceptor::reuse_address(kListenersReuseAddress));
      if (address.is_v6()) acceptor.set_option(asio::ip::v6_only(options.hosts.size() > 1));
      acceptor.bind(endpoint);
      acceptor.listen();
      acceptor.non_blocking(true);
      port = acceptor.local_endpoint().port();
      is_loopback = is_loopback && address.is_loopback();
      acceptors_.push_back(std::move(acceptor));
    } catch (const boost::system::system_error& error) {
      failure = error.code();
      if (failure == asio::error::address_in_use) break;
    }
  }
  if (acceptors_.size() == acceptors_before || failure == asio::error::address_in_use)
    fail("can't listen on {}, port {}: {}; use another --host or --port", host, port, failure.message());
}

void HttpServer::Listener::run() {
  for (Tcp::acceptor& acceptor : acceptors_) accept(acceptor);
  io.run();
}

void HttpServer::Listener::accept(Tcp::acceptor& acceptor) {
  if (is_draining) return;
  acceptor.async_accept([this, &acceptor](Failure failure, Tcp::socket socket) {
    if (!failure) {
      admit(std::move(socket));
      accept(acceptor);
    } else if (!is_draining) {
      // With no file descriptor left, trying again at once would spin.
      log_warning("can't accept a connection: {}; see `ulimit -n`", failure.message());
      const auto pause = std::make_shared<asio::steady_timer>(io, 500ms);
      pause->async_wait([this, &acceptor, pause](Failure) { accept(acceptor); });
    }
  });
}

void HttpServer::Listener::admit(Tcp::socket socket) {
  const auto open = std::ssize(connections_);
  if (open >= options.max_connections + kConnectionsToRefuse) return;
  Failure ignored;
  std::ignore = socket.set_option(Tcp::no_delay(true), ignored);
  const auto connection = make_connection(*this, std::move(socket));
  connections_.insert(connection.get());
  connection->start(open >= options.max_connections);
}

void HttpServer::Listener::watch_signals() {
  signals.async_wait([this](Failure cancelled, int) {
    if (cancelled) return;
    watch_signals();
    if (std::exchange(has_had_signal_, true) || is_draining) {
      drop_all();
    } else {
      log_info("stopping once the open requests are done; a second signal drops them");
      service.announce_stop();
      drain_after(options.drain_delay_seconds);
    }
  });
}

void HttpServer::Listener::drain_after(float seconds) {
  if (is_draining) return;
  drain_timer.expires_after(duration_of(seconds));
  drain_timer.async_wait([this](Failure) { drain(); });
}

void HttpServer::Listener::drain() {
  if (std::exchange(is_draining, true)) return;
  for (Tcp::acceptor& acceptor : acceptors_) {
    // Clients that the system has let in already would be reset.
    for (Failure none_left; !none_left;) {
      Tcp::socket socket = acceptor.accept(none_left);
      if (!none_left) admit(std::move(socket));
    }
    acceptor.close();
  }
  for (HttpConnection* connection : connections_) connection->drain();
  drain_timer.expires_after(duration_of(options.drain_seconds));
  drain_timer.async_wait([this](Failure cancelled) {
    if (cancelled || connections_.empty()) return;
    log_warning("dropping {} open requests after {} s; --drain-timeout sets the limit", connections_.size(),
                options.drain_seconds);
    drop_all();
  });
  end_if_drained();
}

void HttpServer::Listener::drop_all() {
  drain();
  while (!connections_.empty()) (*connections_.begin())->close();
}

void HttpServer::Listener::forget(HttpConnection* connection) {
  connections_.erase(connection);
  end_if_drained();
}

// With nothing left to wait for, run() returns.
void HttpServer::Listener::end_if_drained() {
  if (!is_draining || !connections_.empty()) return;
  signals.cancel();
  drain_timer.cancel();
}

HttpServer::HttpServer(HttpOptions options, HttpService& service)
    : listener_(std::make_unique<Listener>(std::move(options), service)) {}

// NOLINTNEXTLINE(bugprone-exception-escape): only with no memory left, and the thread can't be left running.
HttpServer::~HttpServer() {
  asio::post(listener_->io, [this] { listener_->drop_all(); });
  wait();
}

const std::string& HttpServer::url() const { return listener_->url; }
bool HttpServer::is_loopback() const { return listener_->is_loopback; }
void HttpServer::start() { listener_->thread = std::thread(&Listener::run, listener_.get()); }

void HttpServer::drain_on_signals() {
  listener_->signals.add(SIGTERM);
  listener_->signals.add(SIGINT);
  asio::post(listener_->io, [this] {
    if (!listener_->is_draining) listener_->watch_signals();
  });
}

void HttpServer::drain_after(float seconds) {
  asio::post(listener_->io, [listener = listener_.get(), seconds] { listener->drain_after(seconds); });
}

void HttpServer::wait() {
  if (listener_->thread.joinable()) listener_->thread.join();
}

std::string machine_name() {
  Failure ignored;
  return asio::ip::host_name(ignored);
}

}  // namespace ruddle::server
