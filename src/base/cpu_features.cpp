#include "base/cpu_features.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

#include <array>

#include "base/strings.h"

namespace ruddle {

#ifdef __x86_64__

namespace {

// Bits of XCR0.
constexpr uint64_t kAvxState = 0x6;       // XMM, and the upper halves of YMM.
constexpr uint64_t kAvx512State = 0xE0;   // Masks, the upper halves of ZMM, and ZMM16 to 31.
constexpr uint64_t kTileState = 0x60000;  // The tiles' shapes, and their data.

bool has_all(uint64_t word, uint64_t bits) { return (word & bits) == bits; }

CpuReport read_report() {
  CpuReport report;
  unsigned unused = 0;
  // Each leaves its results alone if the processor lacks the leaf.
  __get_cpuid(1, &unused, &unused, &report.leaf1_ecx, &unused);
  __get_cpuid_count(7, 0, &unused, &report.leaf7_ebx, &report.leaf7_ecx, &report.leaf7_edx);
  if (has_all(report.leaf1_ecx, bit_OSXSAVE)) {  // Or XGETBV is itself illegal.
    uint32_t low = 0, high = 0;
    __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
    report.xcr0 = uint64_t{high} << 32 | low;
  }
  return report;
}

}  // namespace

CpuFeatures features_of(const CpuReport& report, bool (*request_amx)()) {
  CpuFeatures features;
  features.avx2 = has_all(report.leaf1_ecx, bit_AVX | bit_FMA | bit_F16C) &&
                  has_all(report.leaf7_ebx, bit_AVX2) && has_all(report.xcr0, kAvxState);
  features.avx512_vnni =
      features.avx2 && has_all(report.leaf7_ebx, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL) &&
      has_all(report.leaf7_ecx, bit_AVX512VNNI) && has_all(report.xcr0, kAvx512State);
  features.amx = features.avx512_vnni && has_all(report.leaf7_edx, bit_AMXTILE | bit_AMXINT8) &&
                 has_all(report.xcr0, kTileState) && request_amx();
  return features;
}

CpuFeatures cpu_features() {
  static const CpuFeatures kFeatures = features_of(read_report(), request_amx_tiles);
  return kFeatures;
}

std::string cpu_name() {
  constexpr unsigned kFirstNameLeaf = 0x80000002;
  std::array<unsigned, 13> words{};  // 48 characters and a terminator.
  for (unsigned leaf = 0; leaf < 3; ++leaf) {
    unsigned* part = &words[4 * leaf];
    __get_cpuid(kFirstNameLeaf + leaf, part, part + 1, part + 2, part + 3);
  }
  const std::string_view name = trimmed(reinterpret_cast<const char*>(words.data()));
  return std::string(name.empty() ? "CPU" : name);
}

#else

CpuFeatures features_of(const CpuReport&, bool (*)()) { return {}; }
CpuFeatures cpu_features() { return {}; }
std::string cpu_name() { return "CPU"; }

#endif

}  // namespace ruddle
