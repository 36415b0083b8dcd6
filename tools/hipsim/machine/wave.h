#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <vector>

#include "machine/global_access.h"
#include "machine/lds.h"

namespace ruddle::hipsim {

class Kernel;
struct Step;

// Vector registers are stored and computed in rows of 32 lanes; a wave of 64 has two halves.
inline constexpr int kRowLanes = 32;
inline constexpr int kMaxLanes = 64;

// Vector register numbers: v0 to v255, then the accumulation registers, then the simulator's own.
inline constexpr int kFirstAgpr = 256;
inline constexpr int kDppSpare = 512;
inline constexpr int kDualSpare = 514;
inline constexpr int kVectorRegisters = 515;

// Scalar register numbers: s0 to s105, then these.
inline constexpr int kFlatScratch = 102;  // gfx9 only
inline constexpr int kVcc = 106;
inline constexpr int kFirstTtmp = 108;
inline constexpr int kM0 = 124;
inline constexpr int kExec = 126;
inline constexpr int kScc = 128;
inline constexpr int kDiscard = 130;  // where writes to `null` go
inline constexpr int kScalarRegisters = 132;

// The high words of the flat addresses that lead to LDS and to scratch.
inline constexpr uint32_t kSharedAperture = 0x10000;
inline constexpr uint32_t kPrivateAperture = 0x20000;

// Stands in the third word of the buffer descriptor that a wave is given for its scratch.
inline constexpr uint32_t kScratchDescriptorMark = 0x5c4a7c40;

// Totals over a kernel's launches. The arrays are indexed by the bytes that one lane moves.
struct Traffic {
  uint64_t loaded[17];
  uint64_t stored[17];
  uint64_t scalar_loaded;
  uint64_t distinct_bytes_read;
  uint64_t lds_bank_conflicts;
  int most_loads_in_flight;
};

enum class WaveState { kRunning, kAtBarrier, kEnded };

struct Wave {
  alignas(64) uint32_t vectors[2][kVectorRegisters][kRowLanes];
  uint32_t scalars[kScalarRegisters];

  Step* next;
  WaveState state;
  int lanes;
  int current_lane;  // the lane whose access is being checked, for messages; -1 for none
  int loads_in_flight;
  bool signalled_barrier;
  bool count_bank_conflicts;
  bool corrupts_stores;
  uint64_t branches_left;
  PendingStores stores;
  uint32_t scratch_bytes_per_lane;
  std::vector<uint8_t> scratch;

  Kernel* kernel;
  GlobalAccess* global;
  Lds* lds;
  Traffic* traffic;

  int halves() const { return lanes / kRowLanes; }
  uint64_t all_lanes() const { return ~uint64_t{0} >> (kMaxLanes - lanes); }

  uint32_t* row(int half, int reg) { return &vectors[half][0][0] + reg * kRowLanes; }
  uint32_t& at(int reg, int lane) { return vectors[lane >> 5][reg][lane & (kRowLanes - 1)]; }
  uint64_t pair_at(int reg, int lane) { return at(reg, lane) | uint64_t{at(reg + 1, lane)} << 32; }

  // Every lane, active or not, reads the lane that `source_lane` names.
  template <class SourceLane>
  void gather(int to, int from, SourceLane source_lane) {
    uint32_t values[kMaxLanes];
    for (int half = 0; half < halves(); ++half)
      std::memcpy(&values[half * kRowLanes], row(half, from), sizeof(vectors[0][0]));
    for (int half = 0; half < halves(); ++half) {
      uint32_t* results = row(half, to);
      for (int lane = 0; lane < kRowLanes; ++lane)
        results[lane] = values[source_lane(half * kRowLanes + lane)];
    }
  }

  // One register or, for a 64-bit type, a pair.
  template <class T>
  T scalar(int reg) const {
    T value;
    std::memcpy(&value, &scalars[reg], sizeof(T));
    return value;
  }
  template <class T>
  void set_scalar(int reg, T value) {
    std::memcpy(&scalars[reg], &value, sizeof(T));
  }

  // A bit for each lane.
  uint64_t mask(int reg) const { return lanes == kRowLanes ? scalars[reg] : scalar<uint64_t>(reg); }
  void set_mask(int reg, uint64_t bits) {
    scalars[reg] = bits;
    if (lanes > kRowLanes) scalars[reg + 1] = bits >> 32;
  }
  uint64_t exec() const { return mask(kExec); }
};

template <class Visit>
[[gnu::always_inline]] inline void for_each_lane(uint64_t lanes, Visit visit) {
  for (; lanes; lanes &= lanes - 1) visit(std::countr_zero(lanes));
}

}  // namespace ruddle::hipsim
