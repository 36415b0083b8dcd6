// Sends requests to an OpenAI-style server, and times their streams.
#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace ruddle::cli {

struct TimedReply {
  using Clock = std::chrono::steady_clock;

  Clock::time_point sent;
  Clock::time_point first_token;
  Clock::time_point last_token;
  int generated_tokens = 0;  // From the server's usage, or else the number of chunks with text.
  std::optional<int> prompt_tokens;
  int cached_tokens = 0;
};

// One connection, for one thread at a time. Each call fails with the server's own message if it is refused.
class ServerClient {
 public:
  // The URL may end in /v1 or not. The key may be empty.
  ServerClient(std::string_view url, const std::string& api_key);
  ~ServerClient();

  std::string first_model();
  // `route` is "/completions" or "/chat/completions", and the body asks for a stream.
  TimedReply time_stream(std::string_view route, const std::string& body);

 private:
  class Connection;
  std::unique_ptr<Connection> connection_;
};

}  // namespace ruddle::cli
