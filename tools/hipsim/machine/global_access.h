#pragma once

#include <bit>
#include <cstdint>
#include <map>
#include <set>
#include <vector>

#include "machine/device_memory.h"
#include "machine/target.h"

namespace ruddle::hipsim {

// The cache that a load goes through decides what it takes to see another block's stores.
enum class LoadPath { kCached, kDeviceCoherent, kScalarCache };

// A wave's stores on their way to other blocks. A batch is the stores between two synchronizing steps.
struct PendingStores {
  uint32_t open_batch = 0;  // 0 for none
  std::vector<uint32_t> released;
};

// One launch's view of global memory: it checks bounds, and sharing between blocks.
//
// Blocks run one after another, so any other block is an earlier one, and two sets of byte masks tell
// exactly what is shared. A block may use what an earlier one stored only if the writer released the stores
// and then did an atomic, and the reader did an atomic on the same address and then acquired.
class GlobalAccess {
 public:
  // Without atomics nothing may be shared, which spares noting who wrote each byte.
  GlobalAccess(AddressSpace& memory, int device, const Target& target, bool uses_atomics);

  void begin_block(const uint32_t (&id)[3]);

  // Each returns the host's copy of the range.
  [[gnu::always_inline]] const uint8_t* read(uint64_t address, uint64_t bytes, LoadPath path) {
    // Scattered loads mostly stay within a line that this block has just used.
    const uint64_t offset = address - recent_[0].address;
    const uint64_t start = offset % LineUse::kBytes;
    if (start + bytes <= LineUse::kBytes && offset < recent_[0].size && offset + bytes <= recent_[0].size) {
      LineUse& use = recent_[0].lines[offset / LineUse::kBytes];
      const uint64_t mask = ~uint64_t{0} >> (LineUse::kBytes - bytes) << start;
      if (use.last_block == block_.block_serial && !(mask & use.earlier_writes)) {
        note_read(use, mask);
        return recent_[0].bytes + offset;
      }
    }
    return read_lines(address, bytes, path);
  }
  uint8_t* update_atomically(uint64_t address, uint64_t bytes, PendingStores& stores);
  void write(uint64_t address, const uint8_t* data, uint64_t bytes, PendingStores& stores);

  void wait_for_stores(PendingStores& stores);
  void write_back_l2(PendingStores& stores);
  void pass_barrier(PendingStores& stores);
  void invalidate_caches() { acquired_ = observed_; }

  uint64_t distinct_bytes_read() const { return distinct_bytes_read_; }

 private:
  struct Batch {
    uint32_t block[3];
    uint64_t block_serial;
    std::vector<uint64_t> flags;  // the addresses of the atomics that published it
  };

  struct RecentAllocation {
    Allocation* allocation;
    uint64_t address;
    uint64_t size;
    LineUse* lines;
    const uint8_t* bytes;
  };

  void note_read(LineUse& use, uint64_t mask) {
    distinct_bytes_read_ += std::popcount(mask & ~(use.own_reads | use.earlier_reads));
    use.own_reads |= mask;
  }
  const uint8_t* read_lines(uint64_t address, uint64_t bytes, LoadPath path);
  Allocation& locate(uint64_t address, uint64_t bytes);
  LineUse& claim_line(Allocation& allocation, uint64_t line);
  void check_ordered(const Allocation& allocation, uint64_t line, uint64_t mask, LoadPath path,
                     const char* verb) const;

  AddressSpace& memory_;
  int device_;
  bool uses_atomics_;
  bool split_l2_;
  bool orders_stores_in_block_;
  RecentAllocation recent_[2] = {};
  uint64_t first_serial_;
  Batch block_{};
  std::vector<Batch> batches_;
  std::map<uint64_t, std::set<uint64_t>> inherited_flags_;  // what a flag's publishers had acquired
  std::vector<uint32_t> block_unflushed_;
  std::vector<uint32_t> block_released_;
  std::set<uint64_t> observed_;
  std::set<uint64_t> acquired_;
  uint64_t distinct_bytes_read_ = 0;
};

}  // namespace ruddle::hipsim
