#include "server/exchange.h"

#include <mutex>
#include <set>

#include "base/log.h"
#include "base/printable.h"

namespace ruddle::server {
namespace {

constexpr size_t kMostNamedFields = 16;
constexpr size_t kMostWarnings = 256;

// A client sends the same fields with each request, so once is enough.
void warn_of_ignored(const std::string& path, const std::string& fields) {
  static std::mutex mutex;
  static std::set<std::string> warned;
  const std::scoped_lock lock(mutex);
  if (warned.size() < kMostWarnings && warned.insert(fields).second)
    log_warning("{} doesn't know these fields, and ignores them: {}", printable(path), fields);
}

std::string list_for_header(const std::vector<std::string>& fields) {
  std::string list;
  for (size_t i = 0; i < fields.size() && i <= kMostNamedFields; ++i) {
    list += i == 0 ? "" : ", ";
    list += i == kMostNamedFields ? "..." : fields[i];
  }
  for (char& byte : list) {
    if (byte < ' ' || byte > '~') byte = '?';
  }
  return list;
}

}  // namespace

Exchange::Exchange(const RequestHead& head, std::string body, Responder& responder, Headers headers)
    : head_(head), text_(std::move(body)), responder_(responder), headers_(std::move(headers)) {}

const Field& Exchange::body() {
  if (!body_) body_ = Field::parse(std::exchange(text_, {}));
  return *body_;
}

Headers Exchange::headers_for(std::string_view content_type) {
  Headers headers = headers_;
  headers.emplace_back("Content-Type", content_type);
  std::vector<std::string> fields = body_ ? body_->unread() : std::vector<std::string>();
  fields.insert(fields.end(), ignored_.begin(), ignored_.end());
  if (const std::string ignored = list_for_header(fields); !ignored.empty()) {
    warn_of_ignored(head_.path, ignored);
    headers.emplace_back("X-Ignored-Fields", ignored);
  }
  return headers;
}

void Exchange::reply(const Json& body, int status) { reply(kJsonContentType, json_text(body), status); }

void Exchange::reply(std::string_view content_type, std::string body, int status) {
  responder_.respond({status, headers_for(content_type), std::move(body)});
}

void Exchange::open_stream(std::string_view content_type, std::string heartbeat) {
  Headers headers = headers_for(content_type);
  headers.emplace_back("Cache-Control", "no-cache");
  headers.emplace_back("X-Accel-Buffering", "no");  // Or nginx would hold the events back.
  responder_.open_stream(std::move(headers), std::move(heartbeat));
  is_streaming_ = true;
}

void Exchange::open_events(std::string heartbeat) {
  open_stream("text/event-stream; charset=utf-8", std::move(heartbeat));
}

void Exchange::send_event(const Json& data, std::string_view name) {
  const std::string name_line = name.empty() ? "" : fmt::format("event: {}\n", name);
  responder_.write(fmt::format("{}data: {}\n\n", name_line, json_text(data)));
}

void Exchange::send_done() { responder_.write("data: [DONE]\n\n"); }

void Exchange::open_lines(const Json& heartbeat) {
  open_stream("application/x-ndjson", json_text(heartbeat) + "\n");
  streams_lines_ = true;
}

void Exchange::send_line(const Json& value) { responder_.write(json_text(value) + "\n"); }

}  // namespace ruddle::server
