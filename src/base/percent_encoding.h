// The %XX escapes of URLs.
#pragma once

#include <string>
#include <string_view>

namespace ruddle {

// For the path of a URL. Slashes stay.
std::string percent_encoded(std::string_view path);
// A % without two hexadecimal digits stays as it is.
std::string percent_decoded(std::string_view text);

}  // namespace ruddle
