#include "machine/device_memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "machine/fault.h"

namespace ruddle::hipsim {
namespace {

constexpr uint64_t kChunkBytes = 16384;
// Device addresses come in segments of 4 GiB, from a range where Linux maps nothing by itself.
constexpr uint64_t kSegmentBytes = uint64_t{1} << 32;
constexpr uint64_t kFirstSegment = 0x1100;
constexpr uint64_t kSegments = 0x3000;

bool all_zero(const uint8_t* bytes, uint64_t count) {
  return bytes[0] == 0 && std::memcmp(bytes, bytes + 1, count - 1) == 0;
}

uint64_t bytes_within_chunk(uint64_t offset, uint64_t end) {
  return std::min(end - offset, kChunkBytes - offset % kChunkBytes);
}

}  // namespace

SparseBytes::SparseBytes(uint64_t size) : size_(std::max<uint64_t>(size, 1)) {
  data_ = mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (data_ == MAP_FAILED) fault(Status::kOutOfMemory, "the host refused {} bytes of address space", size);
}

SparseBytes::~SparseBytes() { munmap(data_, size_); }

Allocation::Allocation(MemoryKind kind, int device, uint64_t address, uint64_t size)
    : kind_(kind),
      device_(device),
      size_(size),
      bytes_(size),
      lines_((size / LineUse::kBytes + 1) * sizeof(LineUse)),
      writers_(size * sizeof(uint32_t)),
      address_(kind == MemoryKind::kPinnedHost ? reinterpret_cast<uint64_t>(bytes_.data()) : address),
      chunk_used_(size / kChunkBytes + 1) {
  if (kind == MemoryKind::kPinnedHost) materialize(0, size);
}

void Allocation::materialize(uint64_t offset, uint64_t bytes) {
  for (uint64_t chunk = offset / kChunkBytes; chunk * kChunkBytes < offset + bytes; ++chunk) {
    if (chunk_used_[chunk]) continue;
    chunk_used_[chunk] = true;
    const uint64_t start = chunk * kChunkBytes;
    std::memset(bytes_.data() + start, kPoisonByte, bytes_within_chunk(start, size_));
  }
}

void Allocation::write(uint64_t offset, const uint8_t* source, uint64_t bytes) {
  for (const uint64_t end = offset + bytes; offset < end;) {
    const uint64_t count = bytes_within_chunk(offset, end);
    if (count == kChunkBytes && !chunk_used_[offset / kChunkBytes]) {
      chunk_used_[offset / kChunkBytes] = true;
    } else {
      materialize(offset, count);
    }
    uint8_t* destination = bytes_.data() + offset;
    if (!all_zero(source, count) || !all_zero(destination, count)) std::memmove(destination, source, count);
    offset += count;
    source += count;
  }
}

void Allocation::fill(uint64_t offset, uint8_t value, uint64_t bytes) {
  const std::vector<uint8_t> pattern(kChunkBytes, value);
  for (const uint64_t end = offset + bytes; offset < end;) {
    const uint64_t count = bytes_within_chunk(offset, end);
    write(offset, pattern.data(), count);
    offset += count;
  }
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
  auto allocation = std::make_unique<Allocation>(kind, device, place(size), size);
  const uint64_t address = allocation->address();
  return *(allocations_[address] = std::move(allocation));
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
