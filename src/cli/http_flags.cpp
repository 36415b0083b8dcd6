#include "cli/http_flags.h"

#include <algorithm>
#include <sstream>

#include "base/environment.h"
#include "base/file.h"
#include "base/units.h"
#include "cli/serving_flags.h"

namespace ruddle::cli {
namespace {

std::vector<std::string> read_key_file(const std::string& path) {
  std::vector<std::string> keys;
  std::string text = read_text_file(path);
  std::ranges::replace(text, '\r', '\n');
  std::istringstream lines(text);
  for (std::string line; std::getline(lines >> std::ws, line);) {
    if (!line.starts_with('#')) keys.push_back(nonempty_item(line));
  }
  if (keys.empty()) fail("{} holds no API key; put one on each line", path);
  return keys;
}

}  // namespace

void HttpFlags::add_to(CommandLine& line) {
  line.add_list("--host", http.hosts, nonempty_item, "Addresses to listen on (default 127.0.0.1)");
  line.add("--port", http.port, IntWithin{0, 65535}, "The port (default 8080); 0 takes a free one");
  line.add_list("--api-key", access.api_keys, nonempty_item, "Keys, one of which each request must bring");
  line.add("--api-key-file", key_file, "A file with a key on each line");
  line.add_list("--cors-origins", access.origins, nonempty_item,
                "Web origins whose pages may use the server; also localhost or *");
  line.add_list("--allowed-hosts", access.hosts, nonempty_item,
                "More names by which clients reach the server, or *");
  line.add("--no-webui,--no-ui", no_page, "Don't serve the chat page");
  line.add("--max-body", http.max_body_bytes, parse_bytes, "The largest request (default 32M)");
  line.add("--max-connections", http.max_connections, IntWithin{1, 1 << 20},
           "Open connections (default 768)");
  line.add("-to,--timeout", http.timeout_seconds, SecondsWithin{0.01F},
           "Seconds for which a client may stall (default 60)");
  line.add("--sse-ping-interval", http.heartbeat_seconds, SecondsWithin{-1},
           "Seconds between comments in a silent stream (default 10); -1 for none");
  line.add("--drain-delay", http.drain_delay_seconds, SecondsWithin{0},
           "Seconds after SIGTERM in which /health fails but requests are still taken (default 0)");
  line.add("--drain-timeout", http.drain_seconds, SecondsWithin{0},
           "Seconds for open requests to finish after SIGTERM (default 60)");
}

server::AccessRules HttpFlags::access_rules() const {
  server::AccessRules rules = access;
  if (key_file) std::ranges::copy(read_key_file(*key_file), std::back_inserter(rules.api_keys));
  if (const auto keys = environment_variable("LLAMA_API_KEY"); keys && rules.api_keys.empty()) {
    for (const std::string& key : split_list(*keys)) rules.api_keys.push_back(nonempty_item(key));
  }
  std::ranges::copy(http.hosts, std::back_inserter(rules.hosts));
  // The last two are this machine as its containers know it.
  const std::string name = server::machine_name();
  rules.hosts.insert(rules.hosts.end(),
                     {name, name + ".local", "host.docker.internal", "host.containers.internal"});
  return rules;
}

}  // namespace ruddle::cli
