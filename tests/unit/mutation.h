// Damages files at random, for the tests that readers fail cleanly.
#pragma once

#include <rapidcheck.h>

#include <string>

namespace ruddle {

// Overwrites a few of the first `span` bytes. Call it inside a RapidCheck property.
inline std::string mutated(std::string bytes, size_t span) {
  const auto below = [](size_t end) {
    return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange<size_t>(0, end));
  };
  for (size_t changes = 1 + below(3); changes > 0; --changes) {
    char& byte = bytes[below(span)];
    byte = static_cast<char>(below(2) == 0 ? below(256) : byte ^ (1 << below(8)));
  }
  return bytes;
}

}  // namespace ruddle
