#include "machine/global_access.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "machine/fault.h"

namespace ruddle::hipsim {
namespace {

constexpr uint64_t kLine = LineUse::kBytes;

// Numbers every block ever run, so that a line's marks from an earlier launch need no clearing.
uint64_t last_block_serial = 0;

template <class Visit>
void for_each_line(uint64_t offset, uint64_t bytes, Visit visit) {
  for (const uint64_t end = offset + bytes; offset < end;) {
    const uint64_t count = std::min(end - offset, kLine - offset % kLine);
    visit(offset / kLine, (~uint64_t{0} >> (kLine - count)) << (offset % kLine));
    offset += count;
  }
}

void close_batch(PendingStores& stores, std::vector<uint32_t>& list) {
  if (stores.open_batch) list.push_back(std::exchange(stores.open_batch, 0));
}

void move_all(std::vector<uint32_t>& from, std::vector<uint32_t>& to) {
  to.insert(to.end(), from.begin(), from.end());
  from.clear();
}

}  // namespace

GlobalAccess::GlobalAccess(AddressSpace& memory, int device, const Target& target, bool uses_atomics)
    : memory_(memory),
      device_(device),
      uses_atomics_(uses_atomics),
      split_l2_(target.has_split_l2()),
      orders_stores_in_block_(target.generation == Generation::kGfx9),
      first_serial_(last_block_serial + 1),
      batches_(1) {}

void GlobalAccess::begin_block(const uint32_t (&id)[3]) {
  block_ = {{id[0], id[1], id[2]}, ++last_block_serial};
  block_unflushed_.clear();
  block_released_.clear();
  observed_.clear();
  acquired_.clear();
}

inline Allocation& GlobalAccess::locate(uint64_t address, uint64_t bytes) {
  if (recent_[0].allocation && recent_[0].allocation->holds(address, bytes)) return *recent_[0].allocation;
  std::swap(recent_[0], recent_[1]);
  if (recent_[0].allocation && recent_[0].allocation->holds(address, bytes)) return *recent_[0].allocation;
  Allocation& allocation = memory_.require(address, bytes);
  if (allocation.kind() == MemoryKind::kDevice && allocation.device() != device_) {
    fault(Status::kIllegalAddress, "address {:#x} is on card {}, but the kernel runs on card {}", address,
          allocation.device(), device_);
  }
  recent_[0] = {&allocation, allocation.address(), allocation.size(), allocation.lines(), allocation.bytes()};
  return allocation;
}

inline LineUse& GlobalAccess::claim_line(Allocation& allocation, uint64_t line) {
  LineUse& use = allocation.lines()[line];
  if (use.last_block == block_.block_serial) return use;
  if (use.last_block < first_serial_) {
    allocation.materialize(line * kLine, 1);
    use = {block_.block_serial, 0, 0, 0, 0};
  } else {
    use = {block_.block_serial, 0, 0, use.earlier_reads | use.own_reads, use.earlier_writes | use.own_writes};
  }
  return use;
}

void GlobalAccess::check_ordered(const Allocation& allocation, uint64_t line, uint64_t mask, LoadPath path,
                                 const char* verb) const {
  if (!uses_atomics_) {
    fault(Status::kLaunchFailure, "race between blocks: {} address {:#x}, which another block wrote", verb,
          allocation.address() + line * kLine + std::countr_zero(mask));
  }
  uint32_t checked = 0;
  for (; mask; mask &= mask - 1) {
    const uint64_t offset = line * kLine + std::countr_zero(mask);
    if (allocation.writers()[offset] == checked) continue;
    checked = allocation.writers()[offset];
    const Batch& batch = batches_[checked];
    if (batch.block_serial == block_.block_serial) continue;
    const auto any_flag_in = [&](const std::set<uint64_t>& set) {
      return std::any_of(batch.flags.begin(), batch.flags.end(), [&](uint64_t f) { return set.contains(f); });
    };
    const char* problem = nullptr;
    if (batch.flags.empty()) {
      problem = "the writer did no device-scope release followed by an atomic";
    } else if (!any_flag_in(observed_)) {
      problem = "this block did no atomic on the address that the writer signalled";
    } else if (path == LoadPath::kScalarCache) {
      problem = "an acquire doesn't refresh the scalar cache";
    } else if (path == LoadPath::kCached && !any_flag_in(acquired_)) {
      problem = "this block did no device-scope acquire after its atomic";
    } else {
      continue;
    }
    fault(Status::kLaunchFailure, "race between blocks: {} address {:#x}, which block ({}, {}, {}) wrote; {}",
          verb, allocation.address() + offset, batch.block[0], batch.block[1], batch.block[2], problem);
  }
}

const uint8_t* GlobalAccess::read_lines(uint64_t address, uint64_t bytes, LoadPath path) {
  Allocation& allocation = locate(address, bytes);
  const uint64_t offset = address - allocation.address();
  if (allocation.kind() == MemoryKind::kArguments) return allocation.bytes() + offset;
  for_each_line(offset, bytes, [&](uint64_t line, uint64_t mask) {
    LineUse& use = claim_line(allocation, line);
    if (mask & use.earlier_writes) check_ordered(allocation, line, mask & use.earlier_writes, path, "reads");
    note_read(use, mask);
  });
  return allocation.bytes() + offset;
}

void GlobalAccess::write(uint64_t address, const uint8_t* data, uint64_t bytes, PendingStores& stores) {
  Allocation& allocation = locate(address, bytes);
  if (allocation.kind() == MemoryKind::kArguments) {
    fault(Status::kIllegalAddress, "address {:#x} is in the kernel's arguments, which are read-only",
          address);
  }
  const uint64_t offset = address - allocation.address();
  for_each_line(offset, bytes, [&](uint64_t line, uint64_t mask) {
    LineUse& use = claim_line(allocation, line);
    // Blocks that store the same value leave the same result in any order.
    uint64_t changed = 0;
    for (uint64_t rest = mask & use.earlier_writes; rest; rest &= rest - 1) {
      const uint64_t at = line * kLine + std::countr_zero(rest);
      if (allocation.bytes()[at] != data[at - offset]) changed |= rest & -rest;
    }
    if (changed) check_ordered(allocation, line, changed, LoadPath::kDeviceCoherent, "writes");
    if ((mask & use.earlier_reads) && observed_.empty()) {
      fault(Status::kLaunchFailure, "race between blocks: writes address {:#x}, which another block read",
            allocation.address() + line * kLine + std::countr_zero(mask & use.earlier_reads));
    }
    use.own_writes |= mask;
  });
  std::memcpy(allocation.bytes() + offset, data, bytes);
  if (!uses_atomics_) return;
  if (!stores.open_batch) {
    stores.open_batch = batches_.size();
    batches_.push_back(block_);
  }
  std::fill_n(allocation.writers() + offset, bytes, stores.open_batch);
}

uint8_t* GlobalAccess::update_atomically(uint64_t address, uint64_t bytes, PendingStores& stores) {
  if (address % bytes) fault(Status::kIllegalAddress, "the atomic at address {:#x} is misaligned", address);
  Allocation& allocation = locate(address, bytes);
  const uint64_t offset = address - allocation.address();
  for_each_line(offset, bytes, [&](uint64_t line, uint64_t mask) {
    const uint64_t shared = mask & claim_line(allocation, line).earlier_writes;
    if (shared) check_ordered(allocation, line, shared, LoadPath::kDeviceCoherent, "updates");
  });
  for (const std::vector<uint32_t>* list : {&stores.released, &block_released_}) {
    for (const uint32_t batch : *list) batches_[batch].flags.push_back(address);
  }
  observed_.insert(address);
  if (!acquired_.empty()) inherited_flags_[address].insert(acquired_.begin(), acquired_.end());
  if (const auto inherited = inherited_flags_.find(address); inherited != inherited_flags_.end()) {
    observed_.insert(inherited->second.begin(), inherited->second.end());
  }
  return allocation.bytes() + offset;
}

void GlobalAccess::wait_for_stores(PendingStores& stores) {
  if (!split_l2_) close_batch(stores, stores.released);
}

void GlobalAccess::write_back_l2(PendingStores& stores) {
  close_batch(stores, stores.released);
  move_all(block_unflushed_, stores.released);
}

// A barrier hands a wave's stores to the block, so that any of its waves can publish them. From gfx10 on,
// a block spans two caches, and that holds only for the stores that the wave has waited for.
void GlobalAccess::pass_barrier(PendingStores& stores) {
  if (orders_stores_in_block_) close_batch(stores, split_l2_ ? block_unflushed_ : block_released_);
  move_all(stores.released, block_released_);
}

}  // namespace ruddle::hipsim
