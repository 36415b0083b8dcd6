// Small questions to the system, for cpu_count.h, cpu_features.h and system_files.h.
#include <sched.h>
#include <sys/syscall.h>

#include <numeric>
#include <thread>
#include <vector>

#include "base/cpu_count.h"
#include "base/cpu_features.h"
#include "base/posix/descriptor.h"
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

}  // namespace

int default_thread_count() { return default_thread_count(cpus_in_affinity_mask(), ""); }

// Linux kills a process that touches a tile without having asked. The answer holds for all its threads.
bool request_amx_tiles() {
#ifdef __x86_64__
  constexpr long kRequestPermission = 0x1023;  // ARCH_REQ_XCOMP_PERM, which older headers lack.
  constexpr long kTileData = 18;               // Its bit in XCR0.
  return syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
#else
  return false;
#endif
}

DeviceAccess try_device_file(const std::string& path) {
  const Descriptor file(open(path.c_str(), O_RDWR | O_CLOEXEC));
  if (file.number >= 0) return DeviceAccess::kGranted;
  if (errno == ENOENT) return DeviceAccess::kAbsent;
  return errno == EACCES || errno == EPERM ? DeviceAccess::kDenied : DeviceAccess::kBroken;
}

}  // namespace ruddle
