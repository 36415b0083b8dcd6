// One client's socket: its requests in turn, their answers, and their deadlines. Asio's sockets are slow to
// compile, so only http_server.cpp includes this.
#pragma once

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <chrono>
#include <cstdint>
#include <memory>
#include <utility>

#include "server/http_server.h"

namespace ruddle::server {

// It lives as long as a read, a write, its timer or its handler is under way. Only its host's thread calls
// it.
class HttpConnection {
 public:
  virtual ~HttpConnection() = default;

  virtual void start(bool is_one_too_many) = 0;
  // Closes it once no request is under way.
  virtual void drain() = 0;
  virtual void close() = 0;
};

// What a server's connections share.
class ConnectionHost {
 public:
  ConnectionHost(HttpOptions given, HttpService& answerer) : options(std::move(given)), service(answerer) {}
  virtual ~ConnectionHost() = default;

  // The connection has closed.
  virtual void forget(HttpConnection* connection) = 0;

  const HttpOptions options;
  HttpService& service;
  boost::asio::io_context io{1};
  bool is_draining = false;
  uint64_t request_bytes = 0;  // Of all the bodies in memory.
};

std::shared_ptr<HttpConnection> make_connection(ConnectionHost& host, boost::asio::ip::tcp::socket socket);

inline std::chrono::steady_clock::duration duration_of(double seconds) {
  return std::chrono::duration_cast<std::chrono::steady_clock::duration>(
      std::chrono::duration<double>(seconds));
}

}  // namespace ruddle::server
