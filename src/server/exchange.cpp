#include "server/exchange.h"

#include <mutex>
#include <set>

#include "base/log.h"
#include "formats/metadata.h"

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
  if (const std::string ignored = body_ ? list_for_header(body_->unread()) : ""; !ignored.empty()) {
    warn_of_ignored(head_.path, ignored);
    headers.emplace_back("X-Ignored-Fields", ignored);
  }
  return headers;
}

void Exchange::reply(const Json& body, int status) { reply(kJsonContentType, json_text(body), status); }

void Exchange::reply(std::string_view content_type, std::string body, int status) {
  responder_.respond({status, headers_for(content_type), std::move(body)});
}

void Exchange::open_events() {
  Headers headers = headers_for("text/event-stream; charset=utf-8");
  headers.emplace_back("Cache-Control", "no-cache");
  headers.emplace_back("X-Accel-Buffering", "no");  // Or nginx would hold the events back.
  responder_.open_stream(std::move(headers), ":\n\n");
  is_streaming_ = true;
}

void Exchange::send_event(const Json& data, std::string_view name) {
  const std::string name_line = name.empty() ? "" : fmt::format("event: {}\n", name);
  responder_.write(fmt::format("{}data: {}\n\n", name_line, json_text(data)));
}

void Exchange::send_done() { responder_.write("data: [DONE]\n\n"); }

}  // namespace ruddle::server
