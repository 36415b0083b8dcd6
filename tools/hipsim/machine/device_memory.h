#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace ruddle::hipsim {

// A NaN as f32, f16 and bf16, and -1 as an integer.
inline constexpr uint8_t kPoisonByte = 0xff;

// Zeroed memory that takes RAM only where it is written.
class SparseBytes {
 public:
  explicit SparseBytes(uint64_t size);
  ~SparseBytes();
  SparseBytes(const SparseBytes&) = delete;
  SparseBytes& operator=(const SparseBytes&) = delete;

  template <class T = uint8_t>
  T* data() const {
    return static_cast<T*>(data_);
  }

 private:
  void* data_;
  uint64_t size_;
};

// Which bytes of one line the blocks of the current launch have used, a bit for each.
struct LineUse {
  static constexpr uint64_t kBytes = 64;

  uint64_t last_block;  // the serial number of the block that the `own` masks belong to
  uint64_t own_reads;
  uint64_t own_writes;
  uint64_t earlier_reads;
  uint64_t earlier_writes;
};

// The host memory behind an allocation. Page faults would take most of a short test's time, so a freed
// one is used again; none of its contents need clearing for that.
struct Backing {
  explicit Backing(uint64_t size);

  uint64_t capacity;
  SparseBytes bytes;
  SparseBytes lines;
  SparseBytes writers;
};

enum class MemoryKind { kDevice, kPinnedHost, kCodeObject, kArguments };

class Allocation {
 public:
  // Pinned memory lies at its host address, whatever `address` says.
  Allocation(MemoryKind kind, int device, uint64_t address, uint64_t size, std::unique_ptr<Backing> backing);

  MemoryKind kind() const { return kind_; }
  int device() const { return device_; }
  uint64_t address() const { return address_; }
  uint64_t size() const { return size_; }
  bool holds(uint64_t address, uint64_t bytes) const {
    return address - address_ <= size_ && bytes <= size_ - (address - address_);
  }

  // Poison and zeros are laid chunk by chunk at first use, so a huge sparse file takes no RAM to upload.
  // Call this before using bytes().
  void materialize(uint64_t offset, uint64_t bytes) {
    for (uint64_t chunk = offset / kChunkBytes; chunk * kChunkBytes < offset + bytes; ++chunk) {
      if (chunks_[chunk] != Chunk::kLaid) lay(chunk);
    }
  }
  uint8_t* bytes() const { return backing_->bytes.data(); }
  void write(uint64_t offset, const uint8_t* source, uint64_t bytes);
  void fill(uint64_t offset, uint8_t value, uint64_t bytes);

  LineUse* lines() const { return backing_->lines.data<LineUse>(); }
  // For each byte written in this launch, the batch of stores that wrote it.
  uint32_t* writers() const { return backing_->writers.data<uint32_t>(); }

  std::unique_ptr<Backing> take_backing() { return std::move(backing_); }

 private:
  static constexpr uint64_t kChunkBytes = 4096;
  enum class Chunk : uint8_t { kPoison, kZero, kLaid };

  void lay(uint64_t chunk);
  template <class IsZero, class Put>
  void update(uint64_t offset, uint64_t bytes, IsZero is_zero, Put put);

  MemoryKind kind_;
  int device_;
  uint64_t size_;
  std::unique_ptr<Backing> backing_;
  uint64_t address_;
  std::vector<Chunk> chunks_;
};

// The address space that all cards share. Device addresses are not valid on the host.
class AddressSpace {
 public:
  Allocation& allocate(MemoryKind kind, int device, uint64_t size);
  void release(uint64_t address);

  // The allocation that holds the whole range, or null.
  Allocation* find(uint64_t address, uint64_t bytes) const;
  // As find(), but faults with a message that places the range beside the nearest allocation.
  Allocation& require(uint64_t address, uint64_t bytes) const;

 private:
  uint64_t place(uint64_t size);

  std::map<uint64_t, std::unique_ptr<Allocation>> allocations_;
  std::multimap<uint64_t, std::unique_ptr<Backing>> spare_;  // by capacity
  uint64_t spare_bytes_ = 0;
  uint64_t next_segment_ = 0;
};

}  // namespace ruddle::hipsim
