#include "base/cpu_count.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "base/system_files.h"

namespace ruddle {
namespace {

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

int default_thread_count(std::span<const int> allowed_cpus, const std::string& root) {
  uint64_t cores = physical_cores(allowed_cpus, root);
  for (const std::string& folder : cgroup_folders(root, "cpu")) {
    cores = std::min(cores, cores_in_quota(folder).value_or(cores));
  }
  return std::max(static_cast<int>(cores), 1);
}

}  // namespace ruddle
