#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace ruddle::hipsim {

inline constexpr uint32_t kMaxLdsBytes = 65536;

enum class LdsUse { kRead, kWrite, kAtomic };

// A block's local data share: it checks bounds, and sharing between waves.
//
// Between two barriers the waves run one after another, so it is enough to know which bytes the running
// wave has used and which the earlier ones have.
class Lds {
 public:
  explicit Lds(uint32_t size);

  void begin_block();
  void end_wave_turn();
  void pass_barrier();

  // `data` is what a write will store. At most 16 bytes.
  template <LdsUse kUse>
  [[gnu::always_inline]] uint8_t* access(uint32_t address, uint32_t bytes, const void* data = nullptr) {
    if (uint64_t{address} + bytes > size_) [[unlikely]]
      report_outside(address, bytes);
    const uint32_t mask = ((1U << bytes) - 1) << (address % kCellBytes);
    mark<kUse>(address / kCellBytes, mask & 0xffff, address, bytes, data);
    if (mask >> kCellBytes) [[unlikely]] {
      mark<kUse>(address / kCellBytes + 1, mask >> kCellBytes, address, bytes, data);
    }
    return bytes_.data() + address;
  }

 private:
  // A cell has one 16-bit byte mask for each LdsUse.
  static constexpr uint32_t kCellBytes = 16;
  static constexpr uint32_t kPageCells = kMaxLdsBytes / kCellBytes / 64;
  static constexpr uint64_t in_field(LdsUse use) {
    return uint64_t{1} << (kCellBytes * static_cast<int>(use));
  }

  template <LdsUse kUse>
  [[gnu::always_inline]] void mark(uint32_t cell, uint64_t mask, uint32_t address, uint32_t bytes,
                                   const void* data) {
    constexpr uint64_t kAll = in_field(LdsUse::kRead) | in_field(LdsUse::kWrite) | in_field(LdsUse::kAtomic);
    constexpr uint64_t kConflicting = kUse == LdsUse::kWrite ? kAll : kAll & ~in_field(kUse);
    if (const uint64_t clash = earlier_[cell] & (mask * kConflicting)) [[unlikely]] {
      check_clash(kUse, clash, address, bytes, data);
    }
    own_[cell] |= mask * in_field(kUse);
    own_pages_ |= uint64_t{1} << cell / kPageCells;
  }

  [[noreturn]] void report_outside(uint32_t address, uint32_t bytes) const;
  void check_clash(LdsUse use, uint64_t clash, uint32_t address, uint32_t bytes, const void* data) const;

  uint32_t size_;
  std::vector<uint8_t> bytes_;
  std::vector<uint64_t> own_;
  std::vector<uint64_t> earlier_;
  uint64_t own_pages_ = 0;  // a bit for each page that has marks
  uint64_t earlier_pages_ = 0;
};

}  // namespace ruddle::hipsim
