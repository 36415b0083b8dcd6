#include "base/error.h"

#include <cstdio>
#include <cstdlib>

namespace ruddle {

void abort_on_broken_invariant(const char* condition, const char* file, int line) {
  fmt::print(stderr, "ruddle: internal error at {}:{}: {} is false; please report this\n", file, line,
             condition);
  std::abort();
}

}  // namespace ruddle
