#pragma once

#include <cstdint>
#include <map>

namespace ruddle::hipsim {

// Counts the host memory that is pinned, and knows which of the caller's own ranges are registered.
class PinnedMemory {
 public:
  struct Range {
    uint64_t address;
    uint64_t bytes;
    int device;  // the card that was current when it was registered
  };

  // Reads HIPSIM_PIN_LIMIT.
  PinnedMemory();

  uint64_t peak_bytes() const { return peak_bytes_; }
  void require_room(uint64_t bytes) const;
  void add(uint64_t bytes);
  void remove(uint64_t bytes) { bytes_ -= bytes; }

  void register_range(const Range& range);
  void unregister_range(uint64_t address);
  // The registered range that holds this byte, or null.
  const Range* range_at(uint64_t address) const;

 private:
  uint64_t limit_;
  uint64_t bytes_ = 0;
  uint64_t peak_bytes_ = 0;
  std::map<uint64_t, Range> ranges_;  // by the address after their last byte
};

}  // namespace ruddle::hipsim
