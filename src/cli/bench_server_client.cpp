#include "cli/bench_server_client.h"

#include <functional>
#include <utility>
#include <vector>

#include "base/http_client.h"
#include "base/printable.h"
#include "formats/json_value.h"

namespace ruddle::cli {
namespace {

constexpr int kConnectSeconds = 10;

std::string api_root(std::string_view url) {
  while (url.ends_with('/')) url.remove_suffix(1);
  const bool has_scheme = url.find("://") != std::string_view::npos;
  return fmt::format("{}{}{}", has_scheme ? "" : "http://", url, url.ends_with("/v1") ? "" : "/v1");
}

bool has_text(const JsonValue& choice) {
  const JsonValue delta = choice["delta"];
  for (const JsonValue& text :
       {choice["text"], delta["content"], delta["reasoning_content"], delta["reasoning"]}) {
    if (!text.string("").empty()) return true;
  }
  return !delta["tool_calls"].items().empty();
}

// Follows the lines of one stream.
class StreamTimer {
 public:
  void take(std::string_view bytes) {
    const TimedReply::Clock::time_point now = TimedReply::Clock::now();
    pending_ += bytes;
    size_t start = 0;
    for (size_t end = 0; (end = pending_.find('\n', start)) != std::string::npos; start = end + 1) {
      const std::string_view line = std::string_view(pending_).substr(start, end - start);
      if (line.starts_with("data:")) take_data(line.substr(line.find(':') + 1), now);
    }
    pending_.erase(0, start);
  }

  TimedReply result() {
    if (!has_finished_)
      fail("the server's answer is not a whole stream of events; does it follow OpenAI's API?");
    if (chunks_ == 0) reply_.first_token = reply_.last_token = TimedReply::Clock::now();
    if (!reply_.prompt_tokens) reply_.generated_tokens = chunks_;
    return reply_;
  }

 private:
  void take_data(std::string_view data, TimedReply::Clock::time_point now) {
    if (data.find('{') == std::string_view::npos) {
      has_finished_ = has_finished_ || data.find("[DONE]") != std::string_view::npos;
      return;
    }
    const JsonValue chunk = JsonValue::parse(data, "the server's event");
    if (chunk["error"]) fail("the server failed in mid-stream: {}", printable(data, 400));
    for (const JsonValue& choice : chunk["choices"].items()) {
      has_finished_ = has_finished_ || choice["finish_reason"].is_string();
      if (!has_text(choice)) continue;
      if (chunks_++ == 0) reply_.first_token = now;
      reply_.last_token = now;
    }
    if (const JsonValue usage = chunk["usage"]) {
      reply_.generated_tokens = static_cast<int>(usage["completion_tokens"].integer());
      reply_.prompt_tokens = usage["prompt_tokens"].integer(0);
      reply_.cached_tokens = static_cast<int>(usage["prompt_tokens_details"]["cached_tokens"].integer(0));
    }
  }

  TimedReply reply_{.sent = TimedReply::Clock::now()};
  std::string pending_;
  int chunks_ = 0;
  bool has_finished_ = false;
};

}  // namespace

class ServerClient::Connection {
 public:
  using Reader = std::function<void(std::string_view)>;

  Connection(std::string_view url, const std::string& api_key) : root_(api_root(url)) {
    usual_.headers = {"Content-Type: application/json"};
    if (!api_key.empty()) usual_.headers.push_back("Authorization: Bearer " + api_key);
    // A proxy would take this machine's address for its own.
    for (const char* local : {"://localhost:", "://127.0.0.1:", "://[::1]:"})
      usual_.avoids_proxy |= root_.find(local) != std::string::npos;
  }

  // Without a body it is a GET.
  void send(std::string_view route, std::optional<std::string_view> body, const Reader& reader) {
    std::string refusal;
    HttpCall call = usual_;
    call.url = fmt::format("{}{}", root_, route);
    call.body = body;
    call.on_body = [&](int status, std::string_view piece) {
      status == 200 ? reader(piece) : void(refusal += piece);
      return true;
    };
    try {
      if (const int status = client_.send(call).status; status != 200)
        fail("{} answered {}: {}", call.url, status, printable(refusal, 400));
    } catch (const ConnectionError& error) {
      fail("the request to {} failed: {}; is the server running?", call.url, error.what());
    }
  }

 private:
  std::string root_;
  HttpCall usual_ = {.connect_seconds = kConnectSeconds};
  HttpClient client_;
};

ServerClient::ServerClient(std::string_view url, const std::string& api_key)
    : connection_(std::make_unique<Connection>(url, api_key)) {}

ServerClient::~ServerClient() = default;

std::string ServerClient::first_model() {
  std::string text;
  connection_->send("/models", std::nullopt, [&](std::string_view bytes) { text += bytes; });
  const std::vector<JsonValue> models = JsonValue::parse(text, "the server's list of models")["data"].items();
  if (models.empty()) fail("the server lists no model; name one with -m");
  return models.front()["id"].string();
}

TimedReply ServerClient::time_stream(std::string_view route, const std::string& body) {
  StreamTimer timer;
  connection_->send(route, body, [&](std::string_view bytes) { timer.take(bytes); });
  return timer.result();
}

}  // namespace ruddle::cli
