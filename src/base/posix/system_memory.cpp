#include "base/system_memory.h"

#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/system_files.h"
#include "base/units.h"

namespace ruddle {
namespace {

struct CgroupMemoryNames {
  const char* limit;
  const char* usage;
  std::array<const char*, 2> file_cache;  // Lines of memory.stat.
};

constexpr std::array<CgroupMemoryNames, 2> kCgroupVersions = {{
    {"/memory.limit_in_bytes", "/memory.usage_in_bytes", {"total_active_file ", "total_inactive_file "}},
    {"/memory.max", "/memory.current", {"active_file ", "inactive_file "}},
}};

void apply_cgroup_limit(const std::string& folder, const CgroupMemoryNames& names, SystemMemory& memory) {
  const auto limit = leading_number(read_system_file(folder + names.limit));
  if (!limit) return;
  uint64_t used = leading_number(read_system_file(folder + names.usage)).value_or(0);
  const std::string statistics = read_system_file(folder + "/memory.stat");
  for (const char* label : names.file_cache)
    used -= std::min(used, labelled_number(statistics, label).value_or(0));
  memory.total_bytes = std::min(memory.total_bytes, *limit);
  memory.available_bytes = std::min(memory.available_bytes, *limit - std::min(*limit, used));
}

}  // namespace

SystemMemory system_memory(const std::string& root) {
  const std::string meminfo = read_system_file(root + "/proc/meminfo");
  const uint64_t installed_kib = sysconf(_SC_PHYS_PAGES) * (sysconf(_SC_PAGESIZE) / kKiB);
  const uint64_t total_kib = labelled_number(meminfo, "MemTotal:").value_or(installed_kib);
  SystemMemory memory{total_kib * kKiB, labelled_number(meminfo, "MemAvailable:").value_or(total_kib) * kKiB};
  for (const std::string& folder : cgroup_folders(root, "memory")) {
    for (const CgroupMemoryNames& names : kCgroupVersions) apply_cgroup_limit(folder, names, memory);
  }
  return memory;
}

}  // namespace ruddle
