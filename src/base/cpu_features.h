#pragma once

#include <cstdint>
#include <string>

namespace ruddle {

// What both the processor and the operating system support. All false on other architectures.
struct CpuFeatures {
  bool avx2 = false;         // With FMA and F16C.
  bool avx512_vnni = false;  // With AVX-512 F, BW, DQ and VL.
  bool amx = false;          // Its tiles and 8-bit products, with avx512_vnni.
};

// The first call asks the operating system for the use of AMX, where the processor has it.
CpuFeatures cpu_features();

// What an x86 processor reports: words of CPUID, and which registers the operating system saves.
struct CpuReport {
  uint32_t leaf1_ecx = 0;
  uint32_t leaf7_ebx = 0;
  uint32_t leaf7_ecx = 0;
  uint32_t leaf7_edx = 0;
  uint64_t xcr0 = 0;
};

// `request_amx` is called only if all else allows AMX, and tells whether this process may use it.
CpuFeatures features_of(const CpuReport& report, bool (*request_amx)());

// "AMD Ryzen 9 7950X 16-Core Processor"
std::string cpu_name();

// Asks the system for AMX's tile registers. Ruddle uses them only on Linux.
bool request_amx_tiles();

}  // namespace ruddle
