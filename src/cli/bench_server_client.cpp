#include "cli/bench_server_client.h"

#include <curl/curl.h>

#include <exception>
#include <functional>
#include <utility>
#include <vector>

#include "base/error.h"
#include "formats/json_value.h"
#include "formats/metadata.h"

namespace ruddle::cli {
namespace {

constexpr long kConnectSeconds = 10;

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
    if (!curl_) fail("libcurl can't start; check its installation");
    // Waiting for leave to send a long prompt would add a round trip to its time.
    std::vector<std::string> lines = {"Content-Type: application/json", "Expect:"};
    if (!api_key.empty()) lines.push_back("Authorization: Bearer " + api_key);
    for (const std::string& line : lines) headers_.reset(curl_slist_append(headers_.release(), line.c_str()));
    set(CURLOPT_HTTPHEADER, headers_.get());
    set(CURLOPT_PROTOCOLS_STR, "http,https");
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
    set(CURLOPT_WRITEFUNCTION, &Connection::receive);
    set(CURLOPT_WRITEDATA, this);
    // A proxy would take this machine's address for its own.
    for (const char* local : {"://localhost:", "://127.0.0.1:", "://[::1]:"}) {
      if (root_.find(local) != std::string::npos) set(CURLOPT_NOPROXY, "*");
    }
  }

  // Without a body it is a GET.
  void send(std::string_view route, const std::string* body, Reader reader) {
    const std::string url = fmt::format("{}{}", root_, route);
    set(CURLOPT_URL, url.c_str());
    body ? set(CURLOPT_POSTFIELDS, body->c_str()) : set(CURLOPT_HTTPGET, 1L);
    reader_ = std::move(reader);
    refusal_.clear();
    const CURLcode code = curl_easy_perform(curl_.get());
    if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
    if (code != CURLE_OK)
      fail("the request to {} failed: {}; is the server running?", url, curl_easy_strerror(code));
    if (status() != 200) fail("{} answered {}: {}", url, status(), printable(refusal_, 400));
  }

 private:
  void set(CURLoption option, auto value) { curl_easy_setopt(curl_.get(), option, value); }

  long status() const {
    long code = 0;
    curl_easy_getinfo(curl_.get(), CURLINFO_RESPONSE_CODE, &code);
    return code;
  }

  static size_t receive(char* data, size_t /*one*/, size_t size, void* erased) {
    auto& self = *static_cast<Connection*>(erased);
    try {
      self.status() == 200 ? self.reader_({data, size}) : void(self.refusal_.append(data, size));
      return size;
    } catch (...) {  // It must not unwind through libcurl.
      self.error_ = std::current_exception();
      return CURL_WRITEFUNC_ERROR;
    }
  }

  std::string root_;
  std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers_{nullptr, curl_slist_free_all};
  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> curl_{curl_easy_init(), curl_easy_cleanup};
  Reader reader_;
  std::string refusal_;
  std::exception_ptr error_;
};

ServerClient::ServerClient(std::string_view url, const std::string& api_key)
    : connection_(std::make_unique<Connection>(url, api_key)) {}

ServerClient::~ServerClient() = default;

std::string ServerClient::first_model() {
  std::string text;
  connection_->send("/models", nullptr, [&](std::string_view bytes) { text += bytes; });
  const std::vector<JsonValue> models = JsonValue::parse(text, "the server's list of models")["data"].items();
  if (models.empty()) fail("the server lists no model; name one with -m");
  return models.front()["id"].string();
}

TimedReply ServerClient::time_stream(std::string_view route, const std::string& body) {
  StreamTimer timer;
  connection_->send(route, &body, [&](std::string_view bytes) { timer.take(bytes); });
  return timer.result();
}

}  // namespace ruddle::cli
