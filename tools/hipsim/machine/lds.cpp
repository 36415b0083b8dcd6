#include "machine/lds.h"

#include <bit>
#include <cstring>

#include "machine/device_memory.h"
#include "machine/fault.h"

namespace ruddle::hipsim {

Lds::Lds(uint32_t size)
    : size_(size), bytes_(size), own_(size / kCellBytes + kPageCells), earlier_(own_.size()) {}

void Lds::begin_block() {
  std::fill(bytes_.begin(), bytes_.end(), kPoisonByte);
  pass_barrier();
}

void Lds::end_wave_turn() {
  earlier_pages_ |= own_pages_;
  for (; own_pages_; own_pages_ &= own_pages_ - 1) {
    uint64_t* __restrict own = &own_[std::countr_zero(own_pages_) * kPageCells];
    uint64_t* __restrict earlier = &earlier_[std::countr_zero(own_pages_) * kPageCells];
    for (uint32_t cell = 0; cell < kPageCells; ++cell) earlier[cell] |= own[cell];
    std::fill_n(own, kPageCells, 0);
  }
}

void Lds::pass_barrier() {
  for (; earlier_pages_; earlier_pages_ &= earlier_pages_ - 1) {
    std::fill_n(&earlier_[std::countr_zero(earlier_pages_) * kPageCells], kPageCells, 0);
  }
}

void Lds::report_outside(uint32_t address, uint32_t bytes) const {
  fault(Status::kIllegalAddress, "{} bytes at LDS address {} are outside the launch's {} bytes of LDS", bytes,
        address, size_);
}

void Lds::check_clash(LdsUse use, uint64_t clash, uint32_t address, uint32_t bytes, const void* data) const {
  // Waves that store the same value leave the same result in any order.
  if (use == LdsUse::kWrite && std::memcmp(&bytes_[address], data, bytes) == 0) {
    clash &= ~(0xffff * in_field(LdsUse::kWrite));
    if (!clash) return;
  }
  constexpr const char* kPresent[] = {"reads", "writes", "updates"};
  constexpr const char* kPast[] = {"read", "wrote", "updated"};
  fault(Status::kLaunchFailure,
        "race between waves: {} LDS address {}, which another wave {} with no barrier between",
        kPresent[static_cast<int>(use)], address, kPast[std::countr_zero(clash) / kCellBytes]);
}

}  // namespace ruddle::hipsim
