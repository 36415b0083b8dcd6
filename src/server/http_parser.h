#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "base/units.h"
#include "server/http.h"

namespace ruddle::server {

// Reads one HTTP/1 request as its bytes arrive.
class RequestParser {
 public:
  static constexpr uint32_t kMaxHeadBytes = 64 * kKiB;

  explicit RequestParser(uint64_t max_body_bytes);
  ~RequestParser();

  // Takes what it can from the front of `input`, but stops at the end of the head. Throws an ApiError for a
  // request that is malformed or too large.
  void consume(std::string& input);

  bool has_head() const;
  bool is_done() const;
  const RequestHead& head() const;
  std::string& body();
  // These need the head.
  bool is_http_1_1() const;
  bool keeps_alive() const;
  bool expects_continue() const;

 private:
  class Reader;
  std::unique_ptr<Reader> reader_;
};

// "Not Found" for 404.
std::string_view reason_phrase(int status);

}  // namespace ruddle::server
