// SHA-1 and SHA-256 from the system's library, which uses the processor's instructions for them.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace ruddle {

class SecureHash {
 public:
  enum class Kind { kSha1, kSha256 };

  explicit SecureHash(Kind kind);
  ~SecureHash();

  // Less than 4 GiB at a time.
  void add(std::span<const std::byte> bytes);
  void add(std::string_view text) { add(std::as_bytes(std::span(text))); }
  // Ends the hash.
  std::string hex();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace ruddle
