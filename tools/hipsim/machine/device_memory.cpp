#include "machine/device_memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "base/units.h"
#include "machine/fault.h"

namespace ruddle::hipsim {
namespace {

constexpr uint64_t kMostSpareBytes = 512 * kMiB;
// Device addresses come in segments of 4 GiB, from a range where Linux maps nothing by itself.
constexpr uint64_t kSegmentBytes = uint64_t{1} << 32;
constexpr uint64_t kFirstSegment = 0x1100;
constexpr uint64_t kSegments = 0x3000;

bool all_zero(const uint8_t* bytes, uint64_t count) {
  return bytes[0] == 0 && std::memcmp(bytes, bytes + 1, count - 1) == 0;
}

}  // namespace

SparseBytes::SparseBytes(uint64_t size) : size_(std::max<uint64_t>(size, 1)) {
  data_ = mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (data_ == MAP_FAILED) fault(Status::kOutOfMemory, "the host refused {} bytes of address space", size);
}

SparseBytes::~SparseBytes() { munmap(data_, size_); }

Backing::Backing(uint64_t size)
    : capacity(size),
      bytes(size),
      lines((size / LineUse::kBytes + 1) * sizeof(LineUse)),
      writers(size * sizeof(uint32_t)) {}

Allocation::Allocation(MemoryKind kind, int device, uint64_t address, uint64_t size,
                       std::unique_ptr<Backing> backing)
    : kind_(kind),
      device_(device),
      size_(size),
      backing_(std::move(backing)),
      address_(kind == MemoryKind::kPinnedHost ? reinterpret_cast<uint64_t>(bytes()) : address),
      chunks_(size / kChunkBytes + 1, kind == MemoryKind::kPinnedHost ? Chunk::kLaid : Chunk::kPoison) {
  // The host uses pinned memory unseen, so it can't be poisoned late; its start is enough to show a stale
  // read.
  if (kind == MemoryKind::kPinnedHost) std::memset(bytes(), kPoisonByte, std::min(size, kMiB));
}

void Allocation::lay(uint64_t chunk) {
  const uint8_t value = std::exchange(chunks_[chunk], Chunk::kLaid) == Chunk::kZero ? 0 : kPoisonByte;
  std::memset(bytes() + chunk * kChunkBytes, value, std::min(kChunkBytes, size_ - chunk * kChunkBytes));
}

// Calls is_zero(done, count) and put(done, count) for the pieces of the range that lie within one chunk.
template <class IsZero, class Put>
void Allocation::update(uint64_t offset, uint64_t bytes, IsZero is_zero, Put put) {
  for (uint64_t done = 0, count = 0; done < bytes; done += count) {
    const uint64_t at = offset + done;
    count = std::min(bytes - done, kChunkBytes - at % kChunkBytes);
    if (count < kChunkBytes) materialize(at, count);
    const bool stays_unlaid =
        count == kChunkBytes && kind_ != MemoryKind::kPinnedHost && is_zero(done, count);
    chunks_[at / kChunkBytes] = stays_unlaid ? Chunk::kZero : Chunk::kLaid;
    if (!stays_unlaid) put(done, count);
  }
}

void Allocation::write(uint64_t offset, const uint8_t* source, uint64_t bytes) {
  update(
      offset, bytes, [&](uint64_t done, uint64_t count) { return all_zero(source + done, count); },
      [&](uint64_t done, uint64_t count) {
        std::memmove(this->bytes() + offset + done, source + done, count);
      });
}

void Allocation::fill(uint64_t offset, uint8_t value, uint64_t bytes) {
  update(
      offset, bytes, [&](uint64_t, uint64_t) { return value == 0; },
      [&](uint64_t done, uint64_t count) { std::memset(this->bytes() + offset + done, value, count); });
}

// Each allocation starts just below a multiple of 4 GiB, which exposes a lost carry in address arithmetic,
// and far from its neighbours. Addresses are reused as late as possible, which exposes a use after free.
uint64_t AddressSpace::place(uint64_t size) {
  const uint64_t segments = size / kSegmentBytes + 2;
  for (uint64_t attempt = 0; attempt < kSegments; ++attempt) {
    const uint64_t start = (kFirstSegment + next_segment_++ % kSegments) * kSegmentBytes - 1024;
    const auto above = allocations_.lower_bound(start);
    const bool room_above = above == allocations_.end() || above->first >= start + segments * kSegmentBytes;
    if (room_above && !find(start - kSegmentBytes, 1)) return start;
  }
  fault(Status::kOutOfMemory, "the simulator has no addresses left for {} bytes", size);
}

Allocation& AddressSpace::allocate(MemoryKind kind, int device, uint64_t size) {
  const uint64_t capacity = size > kMostSpareBytes ? size : std::bit_ceil(size);
  auto spare = spare_.extract(capacity);
  if (spare) spare_bytes_ -= capacity;
  auto backing = spare ? std::move(spare.mapped()) : std::make_unique<Backing>(capacity);
  auto allocation = std::make_unique<Allocation>(kind, device, place(size), size, std::move(backing));
  const uint64_t address = allocation->address();
  return *(allocations_[address] = std::move(allocation));
}

void AddressSpace::release(uint64_t address) {
  std::unique_ptr<Backing> backing = allocations_.extract(address).mapped()->take_backing();
  const uint64_t capacity = backing->capacity;
  if (spare_bytes_ + capacity > kMostSpareBytes) return;
  spare_bytes_ += capacity;
  spare_.emplace(capacity, std::move(backing));
}

Allocation* AddressSpace::find(uint64_t address, uint64_t bytes) const {
  const auto above = allocations_.upper_bound(address);
  if (above == allocations_.begin()) return nullptr;
  Allocation* below = std::prev(above)->second.get();
  return below->holds(address, bytes) ? below : nullptr;
}

Allocation& AddressSpace::require(uint64_t address, uint64_t bytes) const {
  if (Allocation* allocation = find(address, bytes)) return *allocation;
  std::string neighbour;
  uint64_t nearest = kSegmentBytes;
  for (const auto& [start, allocation] : allocations_) {
    const uint64_t end = start + allocation->size();
    const uint64_t distance = address < start ? start - address : address - std::min(address, end);
    if (distance >= nearest) continue;
    nearest = distance;
    neighbour = fmt::format(" (offset {} from the {} bytes at {:#x})", static_cast<int64_t>(address - start),
                            allocation->size(), start);
  }
  fault(Status::kIllegalAddress, "{} bytes at address {:#x} are outside every allocation{}", bytes, address,
        neighbour);
}

}  // namespace ruddle::hipsim
