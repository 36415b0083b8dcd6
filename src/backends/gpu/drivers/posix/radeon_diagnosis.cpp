#include "backends/gpu/drivers/radeon_diagnosis.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <optional>

#include "backends/gpu/drivers/hip_api.h"
#include "backends/gpu/drivers/hip_variables.h"
#include "base/environment.h"
#include "base/system_files.h"

namespace ruddle::gpu {
namespace {

using Problem = std::optional<std::string>;

constexpr std::string_view kAmdRepository =
    "add AMD's repository (https://rocm.docs.amd.com/projects/install-on-linux/) and ";

// The version to ask for. An older one is used too, if it lists the card.
int hip_to_install(std::string_view target) {
  if (target == "gfx950" || target.starts_with("gfx115")) return hip_version(7, 0);
  if (target.starts_with("gfx12")) return hip_version(6, 4);
  return target == "gfx942" ? hip_version(6, 0) : kOldestHip;
}

// A distribution's own package, and the HIP that a release of it has.
struct AptPackage {
  std::string_view distribution;
  int release;
  const char* name;
  int version;
};

constexpr std::array<AptPackage, 3> kAptPackages = {{{"debian", 13, "libamdhip64-5", hip_version(5, 7)},
                                                     {"ubuntu", 24, "libamdhip64-5", hip_version(5, 7)},
                                                     {"ubuntu", 26, "libamdhip64-7", hip_version(7, 1)}}};

std::string apt_advice(const Distribution& distribution, int version) {
  for (const AptPackage& package : kAptPackages) {
    if (package.distribution == distribution.ids[0] && package.release == distribution.major_version &&
        package.version >= version)
      return fmt::format("run `sudo apt install {}`", package.name);
  }
  return fmt::format("{}run `sudo apt install rocm-hip-runtime`", kAmdRepository);
}

std::string install_advice(const Distribution& distribution, int version) {
  for (const std::string& id : distribution.ids) {
    if (id == "debian" || id == "ubuntu") return apt_advice(distribution, version);
    if (id == "fedora") return "run `sudo dnf install rocm-hip`";
    if (id == "rhel") return fmt::format("{}run `sudo dnf install rocm-hip-runtime`", kAmdRepository);
    if (id == "suse") return fmt::format("{}run `sudo zypper install rocm-hip-runtime`", kAmdRepository);
    if (id == "arch") return "run `sudo pacman -S hip-runtime-amd`";
    if (id == "gentoo") return "run `sudo emerge dev-util/hip`";
    if (id == "nixos") return "install rocmPackages.clr and set ROCM_PATH to its folder";
  }
  return "install the package that has libamdhip64.so, or set ROCM_PATH to a folder of ROCm";
}

Problem kernel_problem(const SystemGpu& gpu) {
  if (gpu.kernel_driver.empty()) {
    return "no kernel driver has taken it; update the kernel and its firmware package, and boot without "
           "nomodeset (`sudo dmesg | grep amdgpu` gives the reason)";
  }
  if (gpu.kernel_driver == "radeon" || gpu.target.starts_with("gfx7") || gpu.target.starts_with("gfx8"))
    return "it is older than Vega (gfx900), the first that Ruddle runs on; use --device cpu";
  if (gpu.kernel_driver != "amdgpu")
    return fmt::format("the {} driver holds it; bind it to amdgpu instead", gpu.kernel_driver);
  return std::nullopt;
}

Problem access_problem(const std::string& root, const std::string& file, std::string_view if_absent) {
  switch (try_device_file(root + file)) {
    case DeviceAccess::kGranted:
      return std::nullopt;
    case DeviceAccess::kAbsent:
      return fmt::format("{0} is missing; in a container pass `--device {0}`, and otherwise {1}", file,
                         if_absent);
    case DeviceAccess::kDenied:
      return fmt::format(
          "this user may not open {0}; run `sudo usermod -aG render,video $USER` and log in again, or in a "
          "container pass `--device {0} --group-add $(stat -c %g {0})`",
          file);
    case DeviceAccess::kBroken:
      break;
  }
  return fmt::format("{} doesn't open; restart the machine (`sudo dmesg | grep amdgpu` gives the reason)",
                     file);
}

Problem device_file_problem(const std::string& root, const SystemGpu& gpu) {
  if (Problem kfd = access_problem(root, "/dev/kfd", "boot a kernel built with CONFIG_HSA_AMD")) return kfd;
  if (gpu.render_node.empty()) return std::nullopt;
  return access_problem(root, gpu.render_node, "reload the driver by restarting the machine");
}

Problem variable_problem(const HipSearch& search) {
  if (!search.any_started || search.library) return std::nullopt;
  if (const auto malformed = malformed_override_variables(); !malformed.empty()) {
    return fmt::format(
        "{} is not a version such as 10.3.0, so HIP won't start; unset it, as Ruddle needs no override",
        fmt::join(malformed, " and "));
  }
  const std::vector<std::string> filters = visibility_variables();
  if (filters.empty()) return std::nullopt;
  if (filters.size() == 1)
    return fmt::format("{} leaves no AMD GPU visible; unset it, or name a card, counting from 0", filters[0]);
  return fmt::format(
      "{} and {} leave no AMD GPU visible, as the second counts only the cards that the first "
      "leaves; unset one of them",
      filters[0], filters[1]);
}

std::string runtime_problem(const RadeonSystem& system, const HipSearch& search, const SystemGpu& gpu) {
  const int version = hip_to_install(gpu.target);
  return fmt::format(
      "{}; it needs HIP {} or later, so on {} {}",
      search.closest.empty() ? "no HIP runtime is installed"
                             : fmt::format("no HIP runtime here knows it ({})", search.closest),
      format_hip_version(version), system.distribution.name, install_advice(system.distribution, version));
}

Problem card_problem(const RadeonSystem& system, const SystemGpu& gpu) {
  const Problem problem = kernel_problem(gpu);
  return problem ? problem : device_file_problem(system.root, gpu);
}

// A card given to a virtual machine, or kept out of a container that has another, is meant to be away.
bool is_minor(const RadeonSystem& system, const HipSearch& search, const SystemGpu& gpu) {
  return is_apu_target(gpu.target) || gpu.kernel_driver == "vfio-pci" ||
         (search.library && real_path(system.root + gpu.render_node).empty());
}

// Where the system shows no card, as under WSL, only the user's settings tell that one is expected.
Problem settings_problem(const HipSearch& search) {
  if (environment_variable("RUDDLE_HIP_LIBRARY")) {
    if (Problem problem = variable_problem(search)) return problem;
    return fmt::format(
        "RUDDLE_HIP_LIBRARY names {} ({}); name a HIP runtime of {} or later that knows the card, or unset "
        "it",
        search.attempts[0].path, search.attempts[0].outcome, format_hip_version(kOldestHip));
  }
  const bool picks_radeons =
      environment_variable("ROCR_VISIBLE_DEVICES") || environment_variable("HIP_VISIBLE_DEVICES");
  return picks_radeons ? variable_problem(search) : std::nullopt;
}

}  // namespace

Findings diagnose_radeons(const RadeonSystem& system, const HipSearch& search,
                          const std::vector<Card>& cards) {
  Findings findings = {.runtimes = search.attempts};
  const bool named_library_failed = environment_variable("RUDDLE_HIP_LIBRARY") && !search.any_started;
  if (named_library_failed || (system.gpus.empty() && cards.empty())) {
    if (const Problem problem = settings_problem(search)) findings.problems.push_back(*problem);
    return findings;
  }
  if (search.library && !visibility_variables().empty()) return findings;  // The rest are hidden on purpose.

  const Problem variables = variable_problem(search);
  if (variables) findings.problems.push_back(*variables);
  for (const SystemGpu& gpu : system.gpus) {
    const auto is_this_gpu = [&](const Card& card) { return system.gpu_at(card.pci_address) == &gpu; };
    if (std::ranges::any_of(cards, is_this_gpu)) continue;
    const Problem problem = card_problem(system, gpu);
    if (!problem && variables) continue;
    (is_minor(system, search, gpu) ? findings.minor_problems : findings.problems)
        .push_back(fmt::format("the AMD GPU at {}{} can't be reached: {}", gpu.pci_address,
                               gpu.target.empty() ? "" : " (" + gpu.target + ")",
                               problem ? *problem : runtime_problem(system, search, gpu)));
  }
  return findings;
}

}  // namespace ruddle::gpu
