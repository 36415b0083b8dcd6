// POSIX file descriptors, for the other files of this folder.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <span>
#include <string>
#include <system_error>

#include "base/error.h"
#include "base/file.h"

namespace ruddle {

struct Descriptor {
  explicit Descriptor(int opened) : number(opened) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { close(number); }

  int number;
};

inline std::string last_system_error() { return std::generic_category().message(errno); }

[[noreturn]] inline void fail_to_read(const Path& path) {
  const char* remedy = errno == EACCES ? "check its permissions" : "check the path";
  fail("can't read {}: {}; {}", path.string(), last_system_error(), remedy);
}

inline Descriptor open_to_read(const Path& path, int flags = 0) {
  const int number = open(path.c_str(), O_RDONLY | O_CLOEXEC | flags);
  if (number < 0) fail_to_read(path);
  return Descriptor(number);
}

// Returns 0 at the end of the file.
inline size_t read_some(const Descriptor& file, std::span<std::byte> into, const Path& path) {
  while (true) {
    const ssize_t count = read(file.number, into.data(), into.size());
    if (count >= 0) return count;
    if (errno != EINTR) fail_to_read(path);
  }
}

}  // namespace ruddle
