#include "base/cpu_count.h"

#include <fmt/core.h>
#include <sched.h>

#include <algorithm>
#include <numeric>
#include <set>
#include <thread>
#include <vector>

#include "base/system_files.h"

namespace ruddle {
namespace {

std::vector<int> cpus_in_affinity_mask() {
  constexpr int kMostCpus = 8192;
  std::vector<cpu_set_t> mask(kMostCpus / CPU_SETSIZE);
  const size_t bytes = mask.size() * sizeof(cpu_set_t);
  std::vector<int> cpus;
  if (sched_getaffinity(0, bytes, mask.data()) != 0) {
    cpus.resize(std::thread::hardware_concurrency());
    std::iota(cpus.begin(), cpus.end(), 0);
    return cpus;
  }
  for (int cpu = 0; cpu < kMostCpus; ++cpu) {
    if (CPU_ISSET_S(cpu, bytes, mask.data())) cpus.push_back(cpu);
  }
  return cpus;
}

// Hyper-threads share a core's vector units, so a second thread on a core only adds waiting.
size_t physical_cores(std::span<const int> cpus, const std::string& root) {
  std::set<uint64_t> first_siblings;
  for (const int cpu : cpus) {
    const auto path = fmt::format("{}/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", root, cpu);
    first_siblings.insert(leading_number(read_system_file(path)).value_or(cpu));
  }
  return first_siblings.size();
}

// Rounded down: a thread beyond the quota gets the whole group suspended for the rest of each period.
std::optional<uint64_t> cores_in_quota(const std::string& folder) {
  std::string limit = read_system_file(folder + "/cpu.max");  // "quota period"
  if (limit.empty()) {
    limit = read_system_file(folder + "/cpu.cfs_quota_us") + " " +
            read_system_file(folder + "/cpu.cfs_period_us");
  }
  const auto quota = leading_number(limit);
  const auto period = leading_number(std::string_view(limit).substr(limit.find(' ') + 1));
  if (!quota || !period || *period == 0) return std::nullopt;
  return *quota / *period;
}

}  // namespace

int default_thread_count() { return default_thread_count(cpus_in_affinity_mask(), ""); }

int default_thread_count(std::span<const int> allowed_cpus, const std::string& root) {
  uint64_t cores = physical_cores(allowed_cpus, root);
  for (const std::string& folder : cgroup_folders(root, "cpu")) {
    cores = std::min(cores, cores_in_quota(folder).value_or(cores));
  }
  return std::max(static_cast<int>(cores), 1);
}

}  // namespace ruddle
