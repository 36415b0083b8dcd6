// Stand-ins for the parts of glibc that Debian 12's static libraries can't be left to take from it.
#include <sys/random.h>

#include <cerrno>
#include <cstdint>
#include <cstdlib>

// libyaml-cpp.a reads this in a way that only a program may, and no shared library. False is always safe.
extern "C" [[gnu::visibility("hidden")]] const char __wrap___libc_single_threaded = 0;  // NOLINT: as below.

// libstdc++.a calls this, which glibc has only from 2.36 on.
extern "C" uint32_t __wrap_arc4random() {  // NOLINT: the linker chooses the name.
  uint32_t value = 0;
  while (getrandom(&value, sizeof value, 0) != sizeof value) {
    if (errno != EINTR) std::abort();
  }
  return value;
}
