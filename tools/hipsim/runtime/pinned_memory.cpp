#include "runtime/pinned_memory.h"

#include <algorithm>

#include "base/environment.h"
#include "machine/fault.h"
#include "runtime/cards.h"

namespace ruddle::hipsim {
namespace {

uint64_t limit_from_environment() {
  const auto text = environment_variable("HIPSIM_PIN_LIMIT");
  const auto limit = text ? parse_size(*text) : UINT64_MAX;
  if (!limit) fault(Status::kNotInitialized, "HIPSIM_PIN_LIMIT is '{}'; give a size such as 512M", *text);
  return *limit;
}

}  // namespace

PinnedMemory::PinnedMemory() : limit_(limit_from_environment()) {}

void PinnedMemory::require_room(uint64_t bytes) const {
  if (bytes <= limit_ - bytes_) return;
  fault(Status::kOutOfMemory, "{} bytes don't fit in HIPSIM_PIN_LIMIT beside the {} that are pinned", bytes,
        bytes_);
}

void PinnedMemory::add(uint64_t bytes) {
  bytes_ += bytes;
  peak_bytes_ = std::max(peak_bytes_, bytes_);
}

void PinnedMemory::register_range(const Range& range) {
  const uint64_t end = range.address + range.bytes;
  if (const auto next = ranges_.upper_bound(range.address);
      next != ranges_.end() && next->second.address < end) {
    fault(Status::kHostMemoryAlreadyRegistered, "{} bytes at {:#x} overlap the {} registered at {:#x}",
          range.bytes, range.address, next->second.bytes, next->second.address);
  }
  require_room(range.bytes);
  add(range.bytes);
  ranges_.emplace(end, range);
}

void PinnedMemory::unregister_range(uint64_t address) {
  remove(ranges_.extract(ranges_.upper_bound(address)).mapped().bytes);
}

const PinnedMemory::Range* PinnedMemory::range_at(uint64_t address) const {
  const auto next = ranges_.upper_bound(address);
  return next != ranges_.end() && next->second.address <= address ? &next->second : nullptr;
}

}  // namespace ruddle::hipsim
