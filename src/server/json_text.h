// JSON as it crosses the wire.
#pragma once

#include <string>
#include <string_view>

#include "server/api_error.h"

namespace ruddle::server {

inline constexpr std::string_view kJsonContentType = "application/json; charset=utf-8";
inline constexpr size_t kMaxJsonDepth = 128;
inline constexpr size_t kMaxJsonValues = size_t{1} << 21;

// Gives a 400 for text that is malformed, exceeds the limits or repeats a key.
Json parse_json(std::string_view text);
// On one line. Bytes that aren't UTF-8 become U+FFFD.
std::string json_text(const Json& value);

}  // namespace ruddle::server
