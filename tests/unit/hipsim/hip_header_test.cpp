// The simulator's numbers and layouts against a real HIP header, where one is installed.

#include <gtest/gtest.h>

#if __has_include(<hip/hip_runtime_api.h>)
// NOLINTNEXTLINE(bugprone-reserved-identifier,clang-diagnostic-reserved-macro-identifier): HIP's own switch
#define __HIP_PLATFORM_AMD__
#include <hip/hip_runtime_api.h>

extern "C" void hipSimReset();

TEST(HipHeader, AgreesOnPropertiesAttributesAndErrors) {
  hipSimReset();
  setenv("HIPSIM_DEVICES", "gfx1201,gfx90c:xnack-:2G:cus=7", 1);
  hipDeviceProp_t card{};
  ASSERT_EQ(hipGetDeviceProperties(&card, 1), hipSuccess);
  EXPECT_STREQ(card.gcnArchName, "gfx90c:xnack-");
  EXPECT_EQ(card.totalGlobalMem, size_t{2} << 30);

  struct Fact {
    hipDeviceAttribute_t attribute;
    int property;
    int expected;
  };
  for (const Fact& fact : {
           Fact{hipDeviceAttributeWarpSize, card.warpSize, 64},
           {hipDeviceAttributeMultiprocessorCount, card.multiProcessorCount, 7},
           {hipDeviceAttributeIntegrated, card.integrated, 1},
           {hipDeviceAttributePciBusId, card.pciBusID, 4},
           {hipDeviceAttributeComputeCapabilityMajor, card.major, 9},
           {hipDeviceAttributeMaxThreadsPerBlock, card.maxThreadsPerBlock, 1024},
           {hipDeviceAttributeMaxGridDimZ, card.maxGridSize[2], 65535},
           {hipDeviceAttributeMemoryBusWidth, card.memoryBusWidth, 256},
           {hipDeviceAttributeMaxSharedMemoryPerBlock, static_cast<int>(card.sharedMemPerBlock), 65536},
       }) {
    int value = 0;
    EXPECT_EQ(hipDeviceGetAttribute(&value, fact.attribute, 1), hipSuccess);
    EXPECT_EQ(value, fact.expected) << fact.attribute;
    EXPECT_EQ(fact.property, fact.expected) << fact.attribute;
  }

  EXPECT_STREQ(hipGetErrorName(hipErrorNoBinaryForGpu), "hipErrorNoBinaryForGpu");
  EXPECT_STREQ(hipGetErrorName(hipErrorIllegalAddress), "hipErrorIllegalAddress");
  EXPECT_STREQ(hipGetErrorName(hipErrorInvalidConfiguration), "hipErrorInvalidConfiguration");
  EXPECT_STREQ(hipGetErrorName(hipErrorStreamCaptureUnsupported), "hipErrorStreamCaptureUnsupported");
  EXPECT_STREQ(hipGetErrorName(hipErrorPeerAccessAlreadyEnabled), "hipErrorPeerAccessAlreadyEnabled");
  EXPECT_STREQ(hipGetErrorName(hipErrorHostMemoryAlreadyRegistered), "hipErrorHostMemoryAlreadyRegistered");
  EXPECT_STREQ(hipGetErrorName(hipErrorHostMemoryNotRegistered), "hipErrorHostMemoryNotRegistered");
  hipSimReset();
}

#else

TEST(HipHeader, AgreesOnPropertiesAttributesAndErrors) { GTEST_SKIP() << "HIP's headers are not installed"; }

#endif
