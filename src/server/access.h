// Who may use the server. Any web page can make a browser send requests to this machine, and can even point
// its own name here, so listening on loopback alone doesn't keep strangers out.
#pragma once

#include <string>
#include <vector>

#include "server/http.h"

namespace ruddle::server {

struct AccessRules {
  std::vector<std::string> api_keys;  // With none, no key is needed.
  // Each is an origin, "SCHEME://*", "localhost" for this machine's pages on any port, or "*".
  std::vector<std::string> origins;
  // Names in the Host header, or "*". Addresses and localhost need no entry.
  std::vector<std::string> hosts;

  // Each throws an ApiError.
  void check_host_and_origin(const RequestHead& head) const;
  void check_key(const RequestHead& head) const;

  // What lets an allowed page read the answer.
  Headers cors_headers(const RequestHead& head) const;
};

}  // namespace ruddle::server
