// Spreading one copy of some memory over a machine's NUMA nodes, so that it is read with the bandwidth of
// all.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

namespace ruddle {

// The nodes where this process may both run and take memory, in order. Empty if the system doesn't say.
// `root` holds /proc and /sys.
std::vector<int> usable_numa_nodes(const std::string& root = "");

// The next two spread nothing with fewer than two nodes, where the user has set a policy (numactl), or where
// the system refuses, as containers do. Pages are then placed as usual.

// Has the pages of untouched, page-aligned, anonymous memory come from each node in turn. Returns whether
// they will.
bool interleave_memory(std::span<std::byte> memory, std::span<const int> nodes);

// Reads part of a file's mapping into memory, onto each node in turn. Pages that the system has cached
// already stay where they are.
void read_in_interleaved(std::span<const std::byte> mapped, std::span<const int> nodes);

}  // namespace ruddle
