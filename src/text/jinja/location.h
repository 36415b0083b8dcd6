#pragma once

#include <string>

#include "base/error.h"

namespace ruddle::jinja {

struct Location {
  int line = 1;
  int column = 1;  // In bytes.
};

// A fault at a place in the source. Template adds the source's name.
class LocatedError : public Error {
 public:
  LocatedError(Location where, const std::string& message) : Error(message), location(where) {}

  Location location;
};

template <class... Args>
[[noreturn]] void fail_at(Location where, fmt::format_string<Args...> format, Args&&... args) {
  throw LocatedError(where, fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace ruddle::jinja
