#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "base/units.h"
#include "server/http.h"

namespace ruddle::server {

struct HttpOptions {
  std::vector<std::string> hosts = {"127.0.0.1"};
  int port = 8080;  // 0 takes a free one.
  uint64_t max_body_bytes = 32 * kMiB;
  int max_connections = 768;      // Within the usual limit of 1,024 open files.
  float timeout_seconds = 60;     // For a client that stalls in sending or receiving.
  float heartbeat_seconds = 10;   // 0 or less for none.
  float drain_delay_seconds = 0;  // From a signal to the drain, for load balancers to notice.
  float drain_seconds = 60;
};

// HTTP/1.1. One thread does all the reading and writing, and sleeps unless a socket or a deadline wakes it.
class HttpServer {
 public:
  // Takes the port. Clients wait there until start(). The service must outlive the server.
  HttpServer(HttpOptions options, HttpService& service);
  // Drops every connection, and waits for the handlers.
  ~HttpServer();

  const std::string& url() const;
  bool is_loopback() const;

  void start();
  // From now on SIGTERM or Ctrl-C drains the server, and a second one drops what is left. To drain is to take
  // no more connections, and to finish the requests that have begun.
  void drain_on_signals();
  // From any thread.
  void drain_after(float seconds);
  // Returns once the server has drained.
  void wait();

 private:
  class Listener;
  std::unique_ptr<Listener> listener_;
};

// This machine's own name.
std::string machine_name();

}  // namespace ruddle::server
