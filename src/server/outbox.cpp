#include "server/outbox.h"

#include <fmt/core.h>

#include <utility>

#include "server/http_parser.h"

namespace ruddle::server {

void Outbox::put_head(int status, const Headers& headers) {
  bytes_ += fmt::format("HTTP/1.1 {} {}\r\nServer: ruddle\r\n", status, reason_phrase(status));
  for (const auto& [name, value] : headers) bytes_ += fmt::format("{}: {}\r\n", name, value);
  bytes_ += framing_.keep_alive ? "\r\n" : "Connection: close\r\n\r\n";
}

void Outbox::put_piece(std::string_view bytes) {
  if (bytes.empty() || framing_.head_only) return;
  if (framing_.chunked) bytes_ += fmt::format("{:x}\r\n", bytes.size());
  bytes_ += bytes;
  if (framing_.chunked) bytes_ += "\r\n";
}

void Outbox::respond(Response response) {
  if (response.status != 204)
    response.headers.emplace_back("Content-Length", std::to_string(response.body.size()));
  const std::scoped_lock lock(mutex_);
  if (gone_) return;
  put_head(response.status, response.headers);
  if (!framing_.head_only) bytes_ += response.body;
  wake_();
}

void Outbox::open_stream(Headers headers, std::string heartbeat) {
  const std::scoped_lock lock(mutex_);
  if (gone_) return;
  if (framing_.chunked) headers.emplace_back("Transfer-Encoding", "chunked");
  put_head(200, headers);
  heartbeat_ = std::move(heartbeat);
  streaming_ = true;
  wake_();
}

void Outbox::write(std::string_view bytes) {
  const std::scoped_lock lock(mutex_);
  if (gone_ || overflowed_) return;
  const bool sender_knows = !bytes_.empty();
  overflowed_ = bytes_.size() > kMaxBacklog;
  put_piece(bytes);
  if (!sender_knows || overflowed_) wake_();
}

bool Outbox::client_gone() const {
  const std::scoped_lock lock(mutex_);
  return gone_;
}

void Outbox::on_client_gone(std::function<void()> callback) {
  const std::scoped_lock lock(mutex_);
  on_gone_ = std::move(callback);
}

std::string Outbox::take() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(bytes_, {});
}

bool Outbox::has_overflowed() const {
  const std::scoped_lock lock(mutex_);
  return overflowed_;
}

bool Outbox::has_heartbeat() const {
  const std::scoped_lock lock(mutex_);
  return streaming_ && !heartbeat_.empty();
}

void Outbox::beat() {
  const std::scoped_lock lock(mutex_);
  put_piece(heartbeat_);
}

void Outbox::end_stream() {
  const std::scoped_lock lock(mutex_);
  if (std::exchange(streaming_, false) && framing_.chunked && !framing_.head_only) bytes_ += "0\r\n\r\n";
}

void Outbox::close_afterwards() {
  const std::scoped_lock lock(mutex_);
  framing_.keep_alive = false;
}

bool Outbox::keeps_alive() const {
  const std::scoped_lock lock(mutex_);
  return framing_.keep_alive;
}

void Outbox::lose_client() {
  const std::scoped_lock lock(mutex_);
  gone_ = true;
  bytes_.clear();
  if (on_gone_) on_gone_();
}

}  // namespace ruddle::server
