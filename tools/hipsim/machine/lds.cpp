#include "machine/lds.h"

#include <bit>
#include <cstring>

#include "machine/device_memory.h"
#include "machine/fault.h"

namespace ruddle::hipsim {

Lds::Lds(uint32_t size)
    : size_(size), bytes_(size), own_(size / kCellBytes + 1), earlier_(size / kCellBytes + 1) {}

void Lds::begin_block() {
  std::fill(bytes_.begin(), bytes_.end(), kPoisonByte);
  pass_barrier();
}

void Lds::end_wave_turn() {
  if (!std::exchange(used_in_turn_, false)) return;
  used_since_barrier_ = true;
  uint64_t* __restrict own = own_.data();
  uint64_t* __restrict earlier = earlier_.data();
  for (size_t cell = 0, cells = own_.size(); cell < cells; ++cell)
    earlier[cell] |= std::exchange(own[cell], 0);
}

void Lds::pass_barrier() {
  if (std::exchange(used_since_barrier_, false)) std::fill(earlier_.begin(), earlier_.end(), 0);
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
