#include "base/printable.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cstdint>

namespace ruddle {

std::string printable(std::string_view text, size_t max_bytes) {
  std::string line;
  for (size_t i = 0; i < text.size();) {
    if (i >= max_bytes) return line + "...";
    const auto lead = static_cast<uint8_t>(text[i]);
    const size_t length = lead < 0x80 ? 1 : std::countl_one(lead);
    const std::string_view character = text.substr(i, length);
    const auto is_continuation = [](char byte) { return (byte & 0xC0) == 0x80; };
    const bool is_whole = (lead < 0x80 || (lead >= 0xC2 && lead <= 0xF4)) && character.size() == length &&
                          std::all_of(character.begin() + 1, character.end(), is_continuation);
    const bool is_control = lead < 0x20 || lead == 0x7F || (lead == 0xC2 && character < "\xC2\xA0");
    if (is_whole && !is_control) {
      line += character;
      i += length;
    } else {
      line += lead == '\n' ? "\\n" : fmt::format("\\x{:02x}", lead);
      ++i;
    }
  }
  return line;
}

}  // namespace ruddle
