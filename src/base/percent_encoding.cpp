#include "base/percent_encoding.h"

#include <fmt/format.h>

#include <charconv>
#include <cstdint>

namespace ruddle {

std::string percent_encoded(std::string_view path) {
  constexpr std::string_view kPlain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-._~/";
  std::string encoded;
  for (const char byte : path) {
    const bool is_plain = kPlain.find(byte) != std::string_view::npos;
    encoded += is_plain ? std::string(1, byte) : fmt::format("%{:02X}", static_cast<uint8_t>(byte));
  }
  return encoded;
}

std::string percent_decoded(std::string_view text) {
  std::string decoded;
  for (size_t i = 0; i < text.size(); ++i) {
    const char* const at = &text[i];
    unsigned char byte = 0;
    const bool is_escape =
        *at == '%' && i + 2 < text.size() && std::from_chars(at + 1, at + 3, byte, 16).ptr == at + 3;
    decoded += is_escape ? static_cast<char>(byte) : *at;
    if (is_escape) i += 2;
  }
  return decoded;
}

}  // namespace ruddle
