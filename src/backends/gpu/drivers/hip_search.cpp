#include "backends/gpu/drivers/hip_search.h"

#include <algorithm>
#include <array>
#include <set>
#include <sstream>

#include "backends/gpu/drivers/hip_api.h"
#include "backends/gpu/drivers/hip_variables.h"
#include "base/environment.h"
#include "base/error.h"
#include "base/isolated_call.h"
#include "base/platform.h"
#include "base/shared_library.h"
#include "base/system_files.h"

namespace ruddle::gpu {
namespace {

// Hygon's DTK calls its fork of the runtime galaxyhip.
constexpr std::array kLibraryStems = {"libamdhip64.so", "libgalaxyhip.so"};
constexpr std::array kLibraryFolders = {"/lib/", "/lib64/", "/hip/lib/", "/core/lib/"};

// {6, 10, 1} for "rocm-6.10.1".
std::vector<uint64_t> numbers_in(std::string name) {
  std::ranges::replace_if(name, [](char letter) { return letter < '0' || letter > '9'; }, ' ');
  std::istringstream words(name);
  std::vector<uint64_t> numbers;
  for (uint64_t number = 0; words >> number;) numbers.push_back(number);
  return numbers;
}

// ROCM_PATH, and then /opt/rocm and /opt/dtk, each followed by its numbered versions from the newest.
[[maybe_unused]] std::vector<std::string> installations(const std::string& root) {
  std::vector<std::string> folders;
  if (const auto path = environment_variable("ROCM_PATH")) folders.push_back(*path);
  const std::string opt = root + "/opt/";
  std::vector<std::string> names = list_folder(opt);
  std::ranges::sort(names, std::greater(), numbers_in);
  for (const std::string stem : {"rocm", "dtk"}) {
    folders.push_back(opt + stem);
    for (const std::string& name : names) {
      if (name.starts_with(stem) && name != stem) folders.push_back(opt + name);
    }
  }
  return folders;
}

std::vector<std::string> libraries_in(const std::string& installation) {
  std::vector<std::string> paths;
  for (const char* subfolder : kLibraryFolders) {
    const std::string folder = installation + subfolder;
    for (const std::string& name : list_folder(folder)) {
      const auto is_stem = [&](const char* stem) { return name.starts_with(stem); };
      if (std::ranges::any_of(kLibraryStems, is_stem)) paths.push_back(folder + name);
    }
  }
  return paths;
}

struct Probe {
  int version = 0;
  std::vector<std::pair<std::string, std::string>> cards;  // PCI address and target.

  bool too_old() const { return version != 0 && version < kOldestHip; }
};

enum class Overrides { kObeyed, kDropped };

// A runtime that the host program has started doesn't survive a fork.
std::optional<std::string> runtime_of_host() {
  for (const char* name : kRuntimeNames) {
    if (auto loaded = SharedLibrary::name_if_loaded(name)) return loaded;
  }
  return std::nullopt;
}

Probe probe(const std::string& library, Overrides overrides) {
  const auto ask = [&] {
    if (overrides == Overrides::kDropped) unset_override_variables();
    const HipApi hip(library);
    const Probe started = {hip.version()};
    std::string lines = fmt::format("{}\n", started.version);
    if (started.too_old()) return lines;
    for (const HipDevice& device : hip.devices())
      lines += fmt::format("{}\n{}\n", device.pci_address, device.target.base);
    return lines;
  };
  std::istringstream answer(library == runtime_of_host() ? ask() : call_isolated(ask));
  Probe result;
  std::string version, address, target;
  std::getline(answer, version);
  result.version = static_cast<int>(leading_number(version).value_or(0));
  while (std::getline(answer, address) && std::getline(answer, target))
    result.cards.emplace_back(address, target);
  return result;
}

std::string describe(const Probe& result) {
  const std::string name = result.version == 0 ? "it" : "HIP " + format_hip_version(result.version);
  if (result.too_old()) return fmt::format("{} is older than {}", name, format_hip_version(kOldestHip));
  if (result.cards.empty()) return name + " finds no device";
  return fmt::format("{} finds {} device{}", name, result.cards.size(), result.cards.size() == 1 ? "" : "s");
}

class Searcher {
 public:
  // A runtime that knows only some of the cards, such as just the processor's own, is a last resort.
  explicit Searcher(const RadeonSystem& system) {
    if (!visibility_variables().empty()) return;
    const auto computes = [](const SystemGpu& gpu) { return !gpu.target.empty(); };
    wanted_cards_ = std::max<size_t>(std::ranges::count_if(system.gpus, computes), 1);
  }

  void try_installation(const std::string& folder) {
    if (satisfied()) return;
    const std::vector<std::string> libraries = libraries_in(folder);
    if (libraries.empty()) search_.attempts.push_back({folder, "holds no HIP runtime"});
    for (const std::string& library : libraries) {
      if (files_tried_.insert(real_path(library)).second) try_library(library);
    }
  }

  void try_library(const std::string& library) {
    if (satisfied()) return;
    search_.attempts.push_back({library});
    RuntimeAttempt& attempt = search_.attempts.back();
    Probe result;
    try {
      result = probe(library, Overrides::kObeyed);
      attempt.outcome = describe(result);
      search_.any_started |= !result.too_old();
    } catch (const Error& error) {
      attempt.outcome = error.what();
      // The system's message for a file that it can't open starts with that file: this one, or one it needs.
      if (attempt.outcome.starts_with(library + ": ")) {
        attempt.outcome.erase(0, library.size() + 2);
        if (real_path(library).empty()) return;
      }
    }
    const std::pair rank(result.cards.size(), result.version);
    if (!search_.closest.empty() && rank <= best_rank_) return;
    best_rank_ = rank;
    search_.closest = fmt::format("{}: {}", library, attempt.outcome);
    if (!result.cards.empty()) search_.library = library;
  }

  HipSearch finish() {
    for (RuntimeAttempt& attempt : search_.attempts) attempt.used = attempt.path == search_.library;
    return std::move(search_);
  }

 private:
  bool satisfied() const { return best_rank_.first >= wanted_cards_; }

  HipSearch search_;
  size_t wanted_cards_ = 1;
  std::pair<size_t, int> best_rank_ = {0, 0};  // Cards found, and version.
  std::set<std::string> files_tried_;
};

std::map<std::string, std::string> targets_without_overrides(const std::string& library) {
  try {
    const Probe plain = probe(library, Overrides::kDropped);
    return {plain.cards.begin(), plain.cards.end()};
  } catch (const Error&) {
    return {};  // This runtime needs the override.
  }
}

}  // namespace

HipSearch search_for_hip(const RadeonSystem& system) {
  Searcher searcher(system);
  // Two runtimes in one process, such as PyTorch's and the system's, would fight over the cards.
  const std::optional<std::string> hosts_own = runtime_of_host();
  if (const auto library = environment_variable("RUDDLE_HIP_LIBRARY")) {
    searcher.try_library(*library);
  } else {
    if (hosts_own) searcher.try_library(*hosts_own);
    if constexpr (kOnWindows) {
      for (const std::string& path : runtime_paths()) searcher.try_library(path);
    } else {
      for (const std::string& folder : installations(system.root)) searcher.try_installation(folder);
      // The system's own search can't be pointed at another root.
      if (system.root.empty()) {
        for (const char* name : kRuntimeNames) searcher.try_library(name);
      }
    }
  }
  HipSearch search = searcher.finish();
  // Dropping the variables is harmless only in another process.
  if (!kOnWindows && search.library && search.library != runtime_of_host() && !override_variables().empty())
    search.own_targets = targets_without_overrides(*search.library);
  return search;
}

}  // namespace ruddle::gpu
