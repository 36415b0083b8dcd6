#pragma once

#include <string>
#include <string_view>

namespace ruddle {

// For names that may be typed in any letter case. Unlike toupper, it ignores the locale.
inline std::string ascii_uppercase(std::string_view text) {
  std::string upper(text);
  for (char& letter : upper) {
    if (letter >= 'a' && letter <= 'z') letter += 'A' - 'a';
  }
  return upper;
}

inline std::string ascii_lowercase(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  return lower;
}

}  // namespace ruddle
