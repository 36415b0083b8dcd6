// On Windows the Adrenalin driver brings the HIP runtime, and there is little else to know or to go wrong.
#include <fmt/format.h>

#include <algorithm>

#include "backends/gpu/drivers/hip_variables.h"
#include "backends/gpu/drivers/radeon_diagnosis.h"
#include "base/environment.h"
#include "base/file.h"
#include "base/windows/machine.h"

namespace ruddle::gpu {

RadeonSystem read_radeon_system() {
  return {.distribution = {.name = "Windows"}, .kernel = windows_version(), .memory = system_memory()};
}

// The driver's own come first: one from an SDK may be too old for the driver or the card.
std::vector<std::string> runtime_paths() {
  std::vector<Path> folders = {windows_system_folder()};
  if (const auto sdk = environment_variable("HIP_PATH"); sdk && Path(*sdk).is_absolute())
    folders.push_back(Path(*sdk) / "bin");
  std::vector<std::string> paths;
  for (const Path& folder : folders) {
    for (const char* name : kRuntimeNames) paths.push_back((folder / name).string());
  }
  return paths;
}

Findings diagnose_radeons(const RadeonSystem& /*system*/, const HipSearch& search,
                          const std::vector<Card>& cards) {
  Findings findings = {.runtimes = search.attempts};
  if (!cards.empty()) return findings;
  const std::vector<std::string> adapters = display_adapters("1002"), filters = visibility_variables();
  if (search.any_started && !filters.empty()) {
    findings.problems.push_back(fmt::format(
        "{} leaves no AMD GPU visible; unset it, or name a card, counting from 0", filters.back()));
  } else if (environment_variable("RUDDLE_HIP_LIBRARY")) {
    findings.problems.push_back(
        fmt::format("RUDDLE_HIP_LIBRARY names {} ({}); name another HIP runtime, or unset it",
                    search.attempts[0].path, search.attempts[0].outcome));
  } else if (!adapters.empty() || !search.closest.empty()) {
    findings.problems.push_back(
        fmt::format("{} can't be reached ({}); install the current Adrenalin driver from "
                    "https://www.amd.com/support, as the one from Windows Update may lack HIP",
                    adapters.empty() ? "the AMD GPU" : fmt::to_string(fmt::join(adapters, " and ")),
                    search.closest.empty() ? "no HIP runtime is installed" : search.closest));
  }
  return findings;
}

}  // namespace ruddle::gpu
