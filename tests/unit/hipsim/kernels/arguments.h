#pragma once

#include <stdint.h>

namespace hipsim_test {

// What every test kernel but the expressions takes.
struct Arguments {
  const void* input;
  void* output;
  int32_t option;  // each kernel says what it means
};

// The options of sum_by_last_block.
enum Handover { kFenced, kNoRelease, kNoAcquire, kOnlyOneWaveReleases };

// The columns of the lanes kernel's output.
enum LaneMove {
  kQuadSwap,
  kRowShift,
  kRowRotate,
  kRowMirror,
  kSwizzleXor,
  kPermute,
  kFirstLane,
  kRank,
  kOtherRow,
  kLaneMoves
};

// The columns of the builtins kernel's output.
enum Builtin { kBytePermute, kDot4, kDot2, kExp2, kLog2, kReciprocal, kReciprocalRoot, kBuiltins };

}  // namespace hipsim_test
