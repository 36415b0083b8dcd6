#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

namespace ruddle {

struct SystemMemory {
  uint64_t total_bytes = 0;
  uint64_t available_bytes = 0;  // Counts file cache that the system would give up.
};

// The machine's memory, or a cgroup's limit where that is less. `root` holds /proc and /sys.
SystemMemory system_memory(const std::string& root = "");

// Zeroed, page-aligned memory, which takes up RAM only where it has been written.
class ReservedMemory {
 public:
  // Huge pages speed up streaming, but make a single write take up megabytes.
  enum class Pages { kSmall, kHuge };

  explicit ReservedMemory(size_t bytes, Pages pages = Pages::kSmall);
  ~ReservedMemory();
  ReservedMemory(const ReservedMemory&) = delete;
  ReservedMemory& operator=(const ReservedMemory&) = delete;

  std::byte* data() const { return data_; }

 private:
  std::byte* data_ = nullptr;
  size_t bytes_ = 0;
};

}  // namespace ruddle
