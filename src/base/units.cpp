#include "base/units.h"

#include <fmt/core.h>

#include <charconv>
#include <cmath>

#include "base/ascii.h"
#include "base/error.h"

namespace ruddle {

std::string format_bytes(uint64_t bytes) {
  const auto value = static_cast<double>(bytes);
  if (bytes >= kGiB) return fmt::format("{:.1f} GiB", value / kGiB);
  if (bytes >= kMiB) return fmt::format("{:.1f} MiB", value / kMiB);
  if (bytes >= kKiB) return fmt::format("{:.1f} KiB", value / kKiB);
  return fmt::format("{} B", bytes);
}

uint64_t parse_bytes(std::string_view text) {
  double number = 0;
  const char* const first = text.data();
  const auto [end, error] = std::from_chars(first, first + text.size(), number, std::chars_format::fixed);
  std::string unit = ascii_uppercase(text.substr(end - first));
  if (unit.size() == 3 && unit.ends_with("IB")) unit.resize(1);
  if (unit.size() == 2 && unit.ends_with('B') && unit != "BB") unit.resize(1);

  const size_t power = unit.size() <= 1 ? std::string_view("BKMGT").find(unit) : std::string_view::npos;
  const double bytes = power == std::string_view::npos ? 0 : std::ldexp(number, 10 * static_cast<int>(power));
  if (error != std::errc() || !(bytes >= 1 && bytes < 0x1p62)) {
    fail("'{}' is not a size; write one such as 24G or 512M", text);
  }
  return static_cast<uint64_t>(bytes);
}

}  // namespace ruddle
