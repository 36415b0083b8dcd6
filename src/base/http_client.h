// Single HTTP requests, through the system's TLS and certificates: libcurl, or on Windows WinHTTP.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"

namespace ruddle {

// No whole answer came. Trying again may help.
class ConnectionError : public Error {
 public:
  using Error::Error;
};

struct HttpCall {
  std::string url;
  std::vector<std::string> headers;      // Each is "Name: value".
  std::optional<std::string_view> body;  // Without one it is a GET.
  int connect_seconds = 30;
  int stall_seconds = 0;  // 0 waits for ever.
  bool avoids_proxy = false;
  // Gets the answer's body in pieces, and returns whether it wants more.
  std::function<bool(int status, std::string_view piece)> on_body;

  void check_headers() const {
    for (const std::string& header : headers) {
      if (header.find_first_of(std::string_view("\r\n\0", 3)) != std::string::npos)
        fail("the value for {} has a line break; check the key or token", header.substr(0, header.find(':')));
    }
  }
};

struct HttpAnswer {
  int status = 0;
  std::string redirect;  // A whole URL, or empty. It is never followed.
  std::string link;      // The Link header.
};

// Keeps its connection open between calls. For one thread at a time.
class HttpClient {
 public:
  HttpClient();
  ~HttpClient();

  // Throws ConnectionError with the system's reason, or whatever on_body throws.
  HttpAnswer send(const HttpCall& call);

 private:
  struct Session;
  std::unique_ptr<Session> session_;
};

// "https://host:443" as the client would read the URL, or empty if that is malformed.
std::string origin_of(const std::string& url);

}  // namespace ruddle
