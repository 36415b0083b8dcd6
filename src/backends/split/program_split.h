// A Program cut along Op::device: a Program for each device, and the order in which they take turns.
#pragma once

#include <vector>

#include "ops/program.h"

namespace ruddle {

struct ProgramSplit {
  // Has the whole model's buffer ids, but only its own cache layers.
  struct Share {
    int device;
    Program program;
  };

  struct Pass {
    int from;  // A share.
    BufferId buffer;
  };

  // A share takes some buffers, then runs a stretch of its own ops.
  struct Turn {
    int share;
    int first;
    int end;
    std::vector<Pass> passes;
  };

  std::vector<Share> shares;  // In order of first use.
  std::vector<Turn> turns;
};

// A cache layer's ops are all on one device.
ProgramSplit split_program(const Program& program);

}  // namespace ruddle
