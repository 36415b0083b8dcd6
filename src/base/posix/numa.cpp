#include "base/numa.h"

#include <fmt/core.h>
#include <linux/mempolicy.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <bitset>
#include <cstdint>
#include <sstream>

#include "base/system_files.h"

namespace ruddle {
namespace {

// Linux's limits.
constexpr int kMostNodes = 1024;
constexpr int kMostCpus = 8192;

using IdSet = std::bitset<kMostCpus>;

// From a list such as "0-3,8".
IdSet parse_ids(const std::string& list) {
  IdSet ids;
  std::istringstream ranges(list);
  for (std::string range; std::getline(ranges, range, ',');) {
    const auto first = leading_number(range);
    if (!first) continue;
    const uint64_t last = leading_number(range.substr(range.find('-') + 1)).value_or(*first);
    for (uint64_t id = *first; id <= last && id < ids.size(); ++id) ids.set(id);
  }
  return ids;
}

// A kernel without cpusets lacks the line, and then allows all.
IdSet allowed_ids(const std::string& status, std::string_view label) {
  std::istringstream lines(status);
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with(label)) return parse_ids(line.substr(label.size()));
  }
  return IdSet().set();
}

struct NodeMask {
  static constexpr int kWordBits = 8 * sizeof(unsigned long);
  static constexpr unsigned long kSizeArgument = kMostNodes + 1;  // The kernel reads one bit fewer than this.

  explicit NodeMask(std::span<const int> nodes) {
    for (const int node : nodes) words.at(node / kWordBits) |= 1UL << (node % kWordBits);
  }

  std::array<unsigned long, kMostNodes / kWordBits> words{};
};

bool should_interleave(std::span<const int> nodes) {
  int policy = MPOL_DEFAULT;
  return nodes.size() > 1 && syscall(SYS_get_mempolicy, &policy, nullptr, 0UL, nullptr, 0UL) == 0 &&
         policy == MPOL_DEFAULT;
}

}  // namespace

std::vector<int> usable_numa_nodes(const std::string& root) {
  const std::string folder = root + "/sys/devices/system/node";
  const std::string status = read_system_file(root + "/proc/self/status");
  const IdSet with_memory =
      parse_ids(read_system_line(folder + "/has_memory")) & allowed_ids(status, "Mems_allowed_list:");
  const IdSet cpus = allowed_ids(status, "Cpus_allowed_list:");
  std::vector<int> nodes;
  for (int node = 0; node < kMostNodes; ++node) {
    if (!with_memory[node]) continue;
    if ((parse_ids(read_system_line(fmt::format("{}/node{}/cpulist", folder, node))) & cpus).any())
      nodes.push_back(node);
  }
  return nodes;
}

bool interleave_memory(std::span<std::byte> memory, std::span<const int> nodes) {
  const NodeMask mask(nodes);
  return should_interleave(nodes) && syscall(SYS_mbind, memory.data(), memory.size(), long{MPOL_INTERLEAVE},
                                             mask.words.data(), NodeMask::kSizeArgument, 0UL) == 0;
}

void read_in_interleaved(std::span<const std::byte> mapped, std::span<const int> nodes) {
  // A shared mapping ignores mbind, and follows the policy of the thread that touches it.
  const NodeMask mask(nodes);
  if (!should_interleave(nodes) ||
      syscall(SYS_set_mempolicy, long{MPOL_INTERLEAVE}, mask.words.data(), NodeMask::kSizeArgument) != 0)
    return;
  const size_t page_bytes = sysconf(_SC_PAGESIZE);
  const volatile std::byte* bytes = mapped.data();
  for (size_t at = 0; at < mapped.size(); at += page_bytes) {
    [[maybe_unused]] const std::byte touched = bytes[at];
  }
  syscall(SYS_set_mempolicy, long{MPOL_DEFAULT}, nullptr, 0UL);
}

}  // namespace ruddle
