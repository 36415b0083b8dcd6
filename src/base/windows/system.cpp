// Small questions to the system, and the answers for what Ruddle does only on Linux.
#include <algorithm>
#include <array>
#include <vector>

#include "base/cpu_count.h"
#include "base/cpu_features.h"
#include "base/isolated_call.h"
#include "base/numa.h"
#include "base/system_memory.h"
#include "base/windows/machine.h"
#include "base/windows/win32.h"

namespace ruddle {

// A new process runs in one group of at most 64 logical processors, and this sees only that.
int default_thread_count() {
  DWORD_PTR allowed = 0, all = 0;
  if (!GetProcessAffinityMask(GetCurrentProcess(), &allowed, &all) || allowed == 0) allowed = ~DWORD_PTR{0};
  DWORD bytes = 0;
  GetLogicalProcessorInformation(nullptr, &bytes);
  std::vector<SYSTEM_LOGICAL_PROCESSOR_INFORMATION> parts(bytes /
                                                          sizeof(SYSTEM_LOGICAL_PROCESSOR_INFORMATION));
  if (!GetLogicalProcessorInformation(parts.data(), &bytes)) return 1;
  const auto is_allowed_core = [&](const auto& part) {
    return part.Relationship == RelationProcessorCore && (part.ProcessorMask & allowed) != 0;
  };
  return std::max(static_cast<int>(std::ranges::count_if(parts, is_allowed_core)), 1);
}

SystemMemory system_memory(const std::string& /*root*/) {
  MEMORYSTATUSEX status = {.dwLength = sizeof status};
  GlobalMemoryStatusEx(&status);
  return {status.ullTotalPhys, status.ullAvailPhys};
}

std::string windows_system_folder() { return to_utf8(wide_result(GetSystemDirectoryW)); }

// GetVersionEx would answer as Windows 8 to a program without a manifest.
std::string windows_version() {
  using GetVersion = LONG(WINAPI*)(OSVERSIONINFOW*);
  OSVERSIONINFOW version = {.dwOSVersionInfoSize = sizeof version};
  void* function = reinterpret_cast<void*>(GetProcAddress(GetModuleHandleW(L"ntdll.dll"), "RtlGetVersion"));
  if (function == nullptr || reinterpret_cast<GetVersion>(function)(&version) != 0) return "Windows";
  return fmt::format("Windows {}.{}.{}", version.dwMajorVersion, version.dwMinorVersion,
                     version.dwBuildNumber);
}

std::vector<std::string> display_adapters(const std::string& vendor) {
  std::vector<std::string> names;
  DISPLAY_DEVICEW device = {.cb = sizeof device};
  // An adapter comes once for each of its outputs.
  for (DWORD index = 0; EnumDisplayDevicesW(nullptr, index, &device, 0); ++index) {
    std::string name = to_utf8(device.DeviceString);
    if (to_utf8(device.DeviceID).starts_with("PCI\\VEN_" + vendor) && std::ranges::count(names, name) == 0)
      names.push_back(std::move(name));
  }
  return names;
}

bool request_amx_tiles() { return false; }

std::vector<int> usable_numa_nodes(const std::string& /*root*/) { return {}; }
bool interleave_memory(std::span<std::byte> /*memory*/, std::span<const int> /*nodes*/) { return false; }
void read_in_interleaved(std::span<const std::byte> /*mapped*/, std::span<const int> /*nodes*/) {}

std::string call_isolated(const std::function<std::string()>& work) { return work(); }

}  // namespace ruddle
