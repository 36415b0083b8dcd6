// Ruddle's declarations of HIP, held against AMD's own headers and library where those are installed.
#include "backends/gpu/drivers/hip_api.h"

#include <gmock/gmock.h>

#include <csignal>
#include <optional>
#include <type_traits>

#include "base/environment.h"
#include "base/isolated_call.h"
#include "base/shared_library.h"
#include "base/system_files.h"

#if __has_include(<hip/hip_runtime_api.h>)
// NOLINTBEGIN(clang-diagnostic-reserved-macro-identifier): the header's own switches.
#define __HIP_PLATFORM_AMD__
#define __HIP_DISABLE_CPP_FUNCTIONS__
// NOLINTEND(clang-diagnostic-reserved-macro-identifier)
#include <hip/hip_runtime_api.h>
#define RUDDLE_HAS_HIP_HEADERS
#endif

namespace ruddle::gpu {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::ThrowsMessage;

constexpr const char* kRealLibrary = "libamdhip64.so";

std::optional<SharedLibrary> open_real_library() {
  try {
    return SharedLibrary(kRealLibrary);
  } catch (const Error&) {
    return std::nullopt;
  }
}

TEST(TargetName, SeparatesTheFeaturesAndKeepsAHexadecimalDigit) {
  EXPECT_EQ(parse_target_name("gfx906:sramecc+:xnack-").base, "gfx906");
  EXPECT_THAT(parse_target_name("gfx906:sramecc+:xnack-").features, ElementsAre("sramecc+", "xnack-"));
  EXPECT_EQ(parse_target_name("gfx90a:sramecc+:xnack+").base, "gfx90a");
  EXPECT_THAT(parse_target_name("gfx90a:sramecc+:xnack+").features, ElementsAre("sramecc+", "xnack+"));
  EXPECT_EQ(parse_target_name("gfx90c:xnack-").base, "gfx90c");
  EXPECT_THAT(parse_target_name("gfx90c:xnack-").features, ElementsAre("xnack-"));
  EXPECT_EQ(parse_target_name("gfx1201").base, "gfx1201");
  EXPECT_THAT(parse_target_name("gfx1201").features, IsEmpty());
}

TEST(IsolatedCall, LeavesNoTraceAndSurvivesACrash) {
  const auto set_variable = [] {
    set_environment_variable("RUDDLE_ISOLATED", "1");
    return std::string(100'000, 'x');  // More than a pipe holds.
  };
  EXPECT_EQ(call_isolated(set_variable), std::string(100'000, 'x'));
  EXPECT_EQ(environment_variable("RUDDLE_ISOLATED"), std::nullopt);
  EXPECT_THAT([] { call_isolated([]() -> std::string { fail("no luck"); }); },
              ThrowsMessage<Error>("no luck"));
  EXPECT_THAT([] { call_isolated([] { return std::to_string(std::raise(SIGKILL)); }); },
              ThrowsMessage<Error>(HasSubstr("crashed")));
}

TEST(RealHip, HasEveryFunctionAndFindsNoDeviceWithoutACard) {
  if (!open_real_library()) GTEST_SKIP() << kRealLibrary << " is not installed";
  if (!real_path("/dev/kfd").empty() || !real_path("/dev/dxg").empty()) GTEST_SKIP() << "there may be a card";
  const HipApi hip(kRealLibrary);
  EXPECT_THAT(hip.devices(), IsEmpty());
  EXPECT_THAT(hip.describe(kHipNoDevice), testing::ContainsRegex("HIP error 100: .*[Dd]evice"));
}

#ifdef RUDDLE_HAS_HIP_HEADERS

// What the calling convention sees of a type: its kind and size, and for a number, also behind a pointer.
template <class T>
std::string shape_of() {
  if constexpr (std::is_pointer_v<T>) {
    using Pointee = std::remove_cv_t<std::remove_pointer_t<T>>;
    if constexpr (std::is_arithmetic_v<Pointee>) return shape_of<Pointee>() + "*";
    return "pointer";
  } else {
    return fmt::format("{}{}", std::is_integral_v<T> || std::is_enum_v<T> ? "int" : "other", 8 * sizeof(T));
  }
}

template <class Result, class... Parameters>
std::vector<std::string> signature_of(Result (*)(Parameters...)) {
  return {shape_of<Result>(), shape_of<Parameters>()...};
}

// HIP 6 renames some functions by macro, which this expands.
#define RUDDLE_NAME_OF(function) #function
#define EXPECT_BOUND(member, function)                                                   \
  EXPECT_EQ(signature_of(hip.member), signature_of(decltype(&(function)){})) << #member; \
  EXPECT_EQ(reinterpret_cast<void*>(hip.member), library->find(RUDDLE_NAME_OF(function))) << #member

TEST(RealHip, DeclaresEachFunctionAsRuddleCallsIt) {
  const std::optional<SharedLibrary> library = open_real_library();
  if (!library) GTEST_SKIP() << kRealLibrary << " is not installed";
  const HipApi hip(kRealLibrary);
  EXPECT_BOUND(calls.memory_info, hipMemGetInfo);
  EXPECT_BOUND(calls.allocate, hipMalloc);
  EXPECT_BOUND(calls.free, hipFree);
  EXPECT_BOUND(calls.allocate_pinned, hipHostMalloc);
  EXPECT_BOUND(calls.free_pinned, hipHostFree);
  EXPECT_BOUND(calls.pin, hipHostRegister);
  EXPECT_BOUND(calls.unpin, hipHostUnregister);
  EXPECT_BOUND(calls.queue_wait, hipStreamWaitEvent);
  EXPECT_BOUND(can_reach, hipDeviceCanAccessPeer);
  EXPECT_BOUND(enable_peer, hipDeviceEnablePeerAccess);
  EXPECT_BOUND(copy_between, hipMemcpyPeerAsync);
  EXPECT_EQ(kPeerAccessAlreadyEnabled, hipErrorPeerAccessAlreadyEnabled);
  EXPECT_BOUND(calls.upload, hipMemcpyHtoDAsync);
  EXPECT_BOUND(calls.download, hipMemcpyDtoHAsync);
  EXPECT_BOUND(calls.fill, hipMemsetD8Async);
  EXPECT_BOUND(calls.create_stream, hipStreamCreateWithFlags);
  EXPECT_BOUND(calls.destroy_stream, hipStreamDestroy);
  EXPECT_BOUND(calls.wait_for_stream, hipStreamSynchronize);
  EXPECT_BOUND(calls.create_event, hipEventCreateWithFlags);
  EXPECT_BOUND(calls.destroy_event, hipEventDestroy);
  EXPECT_BOUND(calls.mark_event, hipEventRecord);
  EXPECT_BOUND(calls.wait_for_event, hipEventSynchronize);
  EXPECT_BOUND(calls.load_module, hipModuleLoadData);
  EXPECT_BOUND(calls.unload_module, hipModuleUnload);
  EXPECT_BOUND(calls.find_kernel, hipModuleGetFunction);
  EXPECT_BOUND(calls.launch, hipModuleLaunchKernel);
  EXPECT_BOUND(calls.begin_capture, hipStreamBeginCapture);
  EXPECT_BOUND(calls.end_capture, hipStreamEndCapture);
  EXPECT_BOUND(calls.instantiate, hipGraphInstantiate);
  EXPECT_BOUND(calls.destroy_description, hipGraphDestroy);
  EXPECT_BOUND(calls.destroy_graph, hipGraphExecDestroy);
  EXPECT_BOUND(calls.replay, hipGraphLaunch);
  EXPECT_BOUND(init, hipInit);
  EXPECT_BOUND(runtime_version, hipRuntimeGetVersion);
  EXPECT_BOUND(error_string, hipGetErrorString);
  EXPECT_BOUND(device_count, hipGetDeviceCount);
  EXPECT_BOUND(set_device, hipSetDevice);
  EXPECT_BOUND(device_memory, hipDeviceTotalMem);
  EXPECT_BOUND(device_attribute, hipDeviceGetAttribute);
  EXPECT_BOUND(device_pci_address, hipDeviceGetPCIBusId);
  EXPECT_BOUND(device_properties, hipGetDeviceProperties);
  // A new function needs its line above.
  EXPECT_EQ(offsetof(HipApi, properties_layout), 40 * sizeof(void*));
}

TEST(RealHip, DeclaresTheSameConstants) {
  EXPECT_EQ(0, hipSuccess);
  EXPECT_EQ(kHipNoDevice, hipErrorNoDevice);
  EXPECT_EQ(kHipInvalidDevice, hipErrorInvalidDevice);
  EXPECT_EQ(kHipAttributeIntegrated, hipDeviceAttributeIntegrated);
  EXPECT_EQ(kHipAttributeMultiprocessors, hipDeviceAttributeMultiprocessorCount);
  EXPECT_EQ(kNonBlockingStream, hipStreamNonBlocking);
  EXPECT_EQ(kEventWithoutTiming, hipEventDisableTiming);
  EXPECT_EQ(kCaptureThisThreadOnly, hipStreamCaptureModeThreadLocal);
  EXPECT_EQ(hip_version(HIP_VERSION_MAJOR, HIP_VERSION_MINOR) + HIP_VERSION_PATCH, HIP_VERSION);
}

TEST(RealHip, LaysOutACardsPropertiesAsRuddleReadsThem) {
  const HipPropertiesLayout layout = HIP_VERSION_MAJOR >= 6 ? kHip6Properties : kHip5Properties;
  EXPECT_EQ(layout.bytes, sizeof(hipDeviceProp_t));
  EXPECT_EQ(0, offsetof(hipDeviceProp_t, name));
  EXPECT_EQ(layout.target_offset, offsetof(hipDeviceProp_t, gcnArchName));
}

#else

TEST(RealHip, DeclaresWhatRuddleAssumes) { GTEST_SKIP() << "HIP's headers are not installed"; }

#endif

}  // namespace
}  // namespace ruddle::gpu
