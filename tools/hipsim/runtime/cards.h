#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "machine/target.h"

namespace ruddle::hipsim {

// One entry of HIPSIM_DEVICES.
struct Card {
  enum class Peers { kWork, kAbsent, kCorrupt };

  int position;            // in that list
  std::string target;      // as reported, so after any override
  std::string features;    // such as ":sramecc+:xnack-"
  const Target* silicon;   // what it really executes; null if unknown
  const Target* accepted;  // the target of the code objects that it loads; null for none
  std::string name = "AMD Radeon Graphics";
  uint64_t memory_bytes;
  std::optional<uint64_t> reported_free_bytes;
  int compute_units;
  bool integrated;
  std::set<std::string> skipped_kernels;
  bool overcommits = false;                  // allocations never fail, as on Windows
  std::optional<std::string> wrong_kernels;  // what the names of those that it gets wrong start with
  Peers peers = Peers::kWork;
  std::optional<uint64_t> link_bytes_per_second;
  std::optional<uint64_t> spill_bytes;  // once it holds more, allocations go to system memory

  int wave_size() const;
  // HIP counts an RDNA card's work-group processors, each of two compute units.
  int multiprocessors() const { return wave_size() == 32 ? (compute_units + 1) / 2 : compute_units; }
  int pci_bus() const { return 3 + position; }
  // 16 hexadecimal digits; the visibility variables take them after "GPU-".
  std::string uuid() const;
};

// "512M" or "62.47G". Empty for anything else.
std::optional<uint64_t> parse_size(std::string_view text);

// The cards that the environment describes and leaves visible, in HIP's order.
std::vector<Card> visible_cards();

}  // namespace ruddle::hipsim
