#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "text/grammar/rules.h"

namespace ruddle::grammar {

// What following a grammar needs to know of its nodes. Fails on left recursion.
struct Analysis {
  explicit Analysis(const Rules& rules);

  std::vector<bool> can_match;  // Some finite text. Leaving out the other nodes leaves no dead end.
  std::vector<bool> can_be_empty;
  // A node ranks above every node that it can begin with.
  std::vector<uint32_t> rank;
  std::vector<NodeId> by_rank;
  // No byte set tells the bytes of one class apart.
  std::array<uint8_t, 256> byte_class{};
  int byte_classes = 1;
};

}  // namespace ruddle::grammar
