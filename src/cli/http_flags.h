// Where `serve` listens, and who may use it.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "cli/command_line.h"
#include "server/access.h"
#include "server/http_server.h"

namespace ruddle::cli {

struct SecondsWithin {
  float least = 0;

  float operator()(std::string_view text) const {
    constexpr float kMost = 1e6;
    float seconds = 0;
    parse_value(text, seconds);
    if (!(seconds >= least && seconds <= kMost))
      fail_usage("{} is not from {} to {} seconds", text, least, kMost);
    return seconds;
  }
};

struct HttpFlags {
  server::HttpOptions http;
  server::AccessRules access;
  std::optional<std::string> key_file;
  bool no_page = false;

  void add_to(CommandLine& line);
  server::AccessRules access_rules() const;
};

}  // namespace ruddle::cli
