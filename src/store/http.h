#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "base/http_client.h"

namespace ruddle {

struct HttpRequest {
  std::string url;
  // The bearer token goes only to the scheme, host and port of `token_origin`, wherever redirects lead.
  std::string token;
  std::string token_origin;
  uint64_t first_byte = 0;
  std::optional<uint64_t> end_byte;  // The transfer stops before this one, even if the server goes on.
  int patience_seconds = 30;         // For connecting, and for a transfer that stalls.
  // Gets the body of a successful answer in pieces, each with its offset in the whole resource. A server may
  // ignore `first_byte` and start from 0.
  std::function<void(uint64_t offset, std::string_view piece)> on_body;
};

struct HttpResponse {
  int status = 0;
  std::string link;  // The Link header.

  bool ok() const { return status == 200 || status == 206; }
};

HttpResponse http_get(const HttpRequest& request);

}  // namespace ruddle
