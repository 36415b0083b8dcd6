#pragma once

#include <functional>
#include <mutex>
#include <string>

#include "base/units.h"
#include "server/http.h"

namespace ruddle::server {

// Frames one response, and carries its bytes from the thread that makes them to the one that sends them.
class Outbox : public Responder {
 public:
  // A client that falls further behind a stream than this is dropped.
  static constexpr size_t kMaxBacklog = 16 * kMiB;

  struct Framing {
    bool head_only = false;  // The answer to HEAD.
    bool chunked = true;     // Without chunks, the end of the connection is that of a stream.
    bool keep_alive = true;
  };

  // `wake` asks the sending thread to call take().
  Outbox(Framing framing, std::function<void()> wake) : framing_(framing), wake_(std::move(wake)) {}

  void respond(Response response) override;
  void open_stream(Headers headers, std::string heartbeat) override;
  void write(std::string_view bytes) override;
  bool client_gone() const override;
  void on_client_gone(std::function<void()> callback) override;

  // The rest is for the sending thread.
  std::string take();
  bool has_overflowed() const;
  bool has_heartbeat() const;
  void beat();
  void end_stream();
  // Makes the response the connection's last, and tells the client if it isn't too late.
  void close_afterwards();
  bool keeps_alive() const;
  void lose_client();

 private:
  void put_head(int status, const Headers& headers);
  void put_piece(std::string_view bytes);

  mutable std::mutex mutex_;
  Framing framing_;
  std::function<void()> wake_;
  std::string bytes_;
  std::string heartbeat_;
  std::function<void()> on_gone_;
  bool streaming_ = false;
  bool overflowed_ = false;
  bool gone_ = false;
};

}  // namespace ruddle::server
