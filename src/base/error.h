#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <utility>

namespace ruddle {

// A failure that the user can act on. The message is one line: the thing, the value and the remedy.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(fmt::format(format, std::forward<Args>(args)...));
}

[[noreturn]] void abort_on_broken_invariant(const char* condition, const char* file, int line);

}  // namespace ruddle

// For our own bugs only. Anything that input can cause goes through fail().
#define RUDDLE_INVARIANT(condition) \
  ((condition) ? void() : ::ruddle::abort_on_broken_invariant(#condition, __FILE__, __LINE__))
