#pragma once

#include <string>

namespace ruddle {

// What both the processor and the operating system support. All false on other architectures.
struct CpuFeatures {
  bool avx2 = false;         // With FMA and F16C.
  bool avx512_vnni = false;  // With AVX-512 F, BW, DQ and VL.
};

CpuFeatures cpu_features();

// "AMD Ryzen 9 7950X 16-Core Processor"
std::string cpu_name();

}  // namespace ruddle
