#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace ruddle {

inline constexpr uint64_t kKiB = 1024;
inline constexpr uint64_t kMiB = 1024 * kKiB;
inline constexpr uint64_t kGiB = 1024 * kMiB;

// "512 B", "3.5 MiB", "4.4 GiB".
std::string format_bytes(uint64_t bytes);
// Reads "24G", "7.5GiB" or "512M", all as powers of 1024, or a plain count of bytes.
uint64_t parse_bytes(std::string_view text);

}  // namespace ruddle
