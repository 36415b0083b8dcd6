#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>

namespace ruddle {

inline constexpr size_t kDigestDigits = 32;

// Hex digits that stand for `previous` followed by `bytes`. They tell mishaps apart, not forgeries.
std::string chain_digest(std::string_view previous, std::span<const std::byte> bytes);

}  // namespace ruddle
