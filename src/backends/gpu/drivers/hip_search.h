// Choosing among the HIP runtimes that a machine may have.
#pragma once

#include <array>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "backends/gpu/drivers/findings.h"
#include "backends/gpu/drivers/radeon_system.h"

namespace ruddle::gpu {

// In the order tried.
#ifdef _WIN32
inline constexpr std::array kRuntimeNames = {"amdhip64_7.dll", "amdhip64_6.dll", "amdhip64.dll"};
#else
inline constexpr std::array kRuntimeNames = {"libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5",
                                             "libamdhip64.so", "libgalaxyhip.so.5"};
#endif

// Only on Windows: each place where a runtime may be.
std::vector<std::string> runtime_paths();

struct HipSearch {
  std::vector<RuntimeAttempt> attempts;
  std::optional<std::string> library;  // The one to use. It is new enough, and finds a card.
  bool any_started = false;            // Whether one that is new enough ran, if only to find no card.
  // The best of the libraries that opened, as "PATH: outcome". Empty if none did.
  std::string closest;
  // What the cards report without any override, by PCI address. Empty unless one is set.
  std::map<std::string, std::string> own_targets;
};

// On Linux each library is tried in a process of its own. One that has been opened can't be closed, and would
// lend its helper libraries to the next; and some crash on a card that they don't know.
HipSearch search_for_hip(const RadeonSystem& system);

}  // namespace ruddle::gpu
