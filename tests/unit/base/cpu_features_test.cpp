// Which kernels a processor's report allows, for processors that qemu can't stand in for.
#include "base/cpu_features.h"

#include <gtest/gtest.h>

#ifdef __x86_64__

namespace ruddle {
namespace {

// Recorded on a Skylake Xeon under KVM.
constexpr CpuReport kSkylake = {0xFFFA3203, 0xD19F2FFB, 0x00000018, 0xBC000400, 0x2E7};

// The same with VNNI, AMX's three bits, and its two states, as Sapphire Rapids adds them.
constexpr CpuReport kWithAmx = {0xFFFA3203, 0xD19F2FFB, 0x00000818, 0xBF400400, 0x602E7};

bool grant() { return true; }
bool refuse() { return false; }
bool expect_no_request() {
  ADD_FAILURE() << "asked for AMX";
  return true;
}

std::string sets_of(const CpuReport& report, bool (*request_amx)() = expect_no_request) {
  const CpuFeatures features = features_of(report, request_amx);
  return std::string(features.avx2 ? "avx2" : "") + (features.avx512_vnni ? " vnni" : "") +
         (features.amx ? " amx" : "");
}

TEST(CpuFeatures, Avx512WithoutVnniGetsAvx2) { EXPECT_EQ(sets_of(kSkylake), "avx2"); }

TEST(CpuFeatures, AmxNeedsTheSystemsPermission) {
  EXPECT_EQ(sets_of(kWithAmx, grant), "avx2 vnni amx");
  EXPECT_EQ(sets_of(kWithAmx, refuse), "avx2 vnni");
}

TEST(CpuFeatures, RegistersCountOnlyIfTheSystemSavesThem) {
  for (const auto& [xcr0, sets] :
       {std::pair{0x2E7, "avx2 vnni"}, {0x202E7, "avx2 vnni"}, {0x60007, "avx2"}, {0x3, ""}}) {
    CpuReport report = kWithAmx;
    report.xcr0 = xcr0;
    EXPECT_EQ(sets_of(report), sets) << xcr0;
  }
}

TEST(CpuFeatures, AHypervisorMayHideAnyInstruction) {
  const auto without = [](uint32_t CpuReport::* word, int bit) {
    CpuReport report = kWithAmx;
    report.*word &= ~(1U << bit);
    return sets_of(report);
  };
  EXPECT_EQ(without(&CpuReport::leaf7_edx, 25), "avx2 vnni");  // AMX-INT8
  EXPECT_EQ(without(&CpuReport::leaf7_ebx, 30), "avx2");       // AVX-512 BW
  EXPECT_EQ(without(&CpuReport::leaf1_ecx, 12), "");           // FMA
}

}  // namespace
}  // namespace ruddle

#endif
