#include "base/cpu_features.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

#include <array>

namespace ruddle {

#ifdef __x86_64__

CpuFeatures cpu_features() {
  // The builtin also asks whether the operating system saves the wide registers.
  CpuFeatures features;
  features.avx2 =
      __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("f16c");
  features.avx512_vnni = features.avx2 && __builtin_cpu_supports("avx512f") &&
                         __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
                         __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vnni");
  return features;
}

std::string cpu_name() {
  constexpr unsigned kFirstNameLeaf = 0x80000002;
  std::array<unsigned, 13> words{};  // 48 characters and a terminator.
  for (unsigned leaf = 0; leaf < 3; ++leaf) {
    unsigned* part = &words[4 * leaf];
    __get_cpuid(kFirstNameLeaf + leaf, part, part + 1, part + 2, part + 3);
  }
  std::string name = reinterpret_cast<const char*>(words.data());
  name.erase(name.find_last_not_of(' ') + 1);
  name.erase(0, name.find_first_not_of(' '));
  return name.empty() ? "CPU" : name;
}

#else

CpuFeatures cpu_features() { return {}; }
std::string cpu_name() { return "CPU"; }

#endif

}  // namespace ruddle
