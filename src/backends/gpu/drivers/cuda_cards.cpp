// NVIDIA cards, through the driver's own library.
#include <array>
#include <optional>

#include "backends/gpu/drivers/card.h"
#include "backends/gpu/drivers/runtime_driver.h"
#include "backends/gpu/kernels/layouts.h"
#include "base/log.h"
#include "base/platform.h"
#include "base/shared_library.h"

namespace ruddle::gpu {
namespace {

// From cuda.h.
constexpr int kNoDevice = 100;
constexpr int kStubLibrary = 34;
constexpr int kMultiprocessorCount = 16;
constexpr int kIntegrated = 18;
constexpr int kCapabilityMajor = 75;
constexpr int kCapabilityMinor = 76;
constexpr int kMaxDynamicSharedBytes = 8;

struct Cuda {
  RuntimeCalls calls;
  int (*init)(unsigned flags);
  int (*error_string)(int status, const char** text);
  int (*driver_version)(int* version);
  int (*device_count)(int* count);
  int (*device_at)(int* device, int index);
  int (*device_name)(char* name, int size, int device);
  int (*device_memory)(size_t* bytes, int device);
  int (*device_attribute)(int* value, int attribute, int device);
  int (*retain_context)(void** context, int device);
  int (*release_context)(int device);
  int (*set_context)(void* context);
  int (*set_kernel_attribute)(Kernel* kernel, int attribute, int value);
  int (*can_reach)(int* result, int device, int peer);
  int (*enable_peer)(void* peer_context, unsigned flags);
  int (*copy_between)(void* to, void* to_context, const void* from, void* from_context, size_t bytes,
                      Stream* stream);

  explicit Cuda(const SharedLibrary& library) {
    library.bind(init, "cuInit");
    library.bind(error_string, "cuGetErrorString");
    library.bind(driver_version, "cuDriverGetVersion");
    library.bind(device_count, "cuDeviceGetCount");
    library.bind(device_at, "cuDeviceGet");
    library.bind(device_name, "cuDeviceGetName");
    library.bind(device_memory, "cuDeviceTotalMem_v2");
    library.bind(device_attribute, "cuDeviceGetAttribute");
    library.bind(retain_context, "cuDevicePrimaryCtxRetain");
    library.bind(release_context, "cuDevicePrimaryCtxRelease_v2");
    library.bind(set_context, "cuCtxSetCurrent");
    library.bind(set_kernel_attribute, "cuFuncSetAttribute");
    library.bind(can_reach, "cuDeviceCanAccessPeer");
    library.bind(enable_peer, "cuCtxEnablePeerAccess");
    library.bind(copy_between, "cuMemcpyPeerAsync");
    library.bind(calls.memory_info, "cuMemGetInfo_v2");
    library.bind(calls.allocate, "cuMemAlloc_v2");
    library.bind(calls.free, "cuMemFree_v2");
    library.bind(calls.allocate_pinned, "cuMemHostAlloc");
    library.bind(calls.free_pinned, "cuMemFreeHost");
    library.bind(calls.pin, "cuMemHostRegister_v2");
    library.bind(calls.unpin, "cuMemHostUnregister");
    library.bind(calls.upload, "cuMemcpyHtoDAsync_v2");
    library.bind(calls.download, "cuMemcpyDtoHAsync_v2");
    library.bind(calls.fill, "cuMemsetD8Async");
    library.bind(calls.create_stream, "cuStreamCreate");
    library.bind(calls.destroy_stream, "cuStreamDestroy_v2");
    library.bind(calls.wait_for_stream, "cuStreamSynchronize");
    library.bind(calls.create_event, "cuEventCreate");
    library.bind(calls.destroy_event, "cuEventDestroy_v2");
    library.bind(calls.mark_event, "cuEventRecord");
    library.bind(calls.wait_for_event, "cuEventSynchronize");
    library.bind(calls.queue_wait, "cuStreamWaitEvent");
    library.bind(calls.load_module, "cuModuleLoadData");
    library.bind(calls.unload_module, "cuModuleUnload");
    library.bind(calls.find_kernel, "cuModuleGetFunction");
    library.bind(calls.launch, "cuLaunchKernel");
    library.bind(calls.begin_capture, "cuStreamBeginCapture_v2");
    library.bind(calls.end_capture, "cuStreamEndCapture");
    library.bind(calls.instantiate, "cuGraphInstantiate_v2");
    library.bind(calls.destroy_description, "cuGraphDestroy");
    library.bind(calls.destroy_graph, "cuGraphExecDestroy");
    library.bind(calls.replay, "cuGraphLaunch");
  }

  std::string describe(int status) const {
    const char* text = nullptr;
    error_string(status, &text);
    return fmt::format("CUDA error {}: {}", status, text != nullptr ? text : "unknown");
  }

  void check(int status) const {
    if (status != 0) fail("{}", describe(status));
  }

  int attribute(int device, int which) const {
    int value = 0;
    check(device_attribute(&value, which, device));
    return value;
  }
};

std::unique_ptr<Driver> open_card(const Cuda& cuda, const std::string& id, int device) {
  void* retained = nullptr;
  if (const int status = cuda.retain_context(&retained, device); status != 0) {
    fail("{} could not be opened ({}); close other programs that use it, or use --device cpu", id,
         cuda.describe(status));
  }
  const Owned<void> context(retained, [cuda, device](void*) { cuda.release_context(device); });
  RuntimeCard card = {
      .id = id,
      .calls = cuda.calls,
      .describe = [cuda](int status) { return cuda.describe(status); },
      .select = [cuda, context] { return cuda.set_context(context.get()); },
      .index = device,
      .context = retained,
      .can_reach = cuda.can_reach,
      .enable_peer = [cuda](const RuntimeCard& peer) { return cuda.enable_peer(peer.context, 0); },
      .copy_from =
          [cuda, retained](void* to, const RuntimeCard& peer, const void* from, size_t bytes,
                           Stream* stream) {
            return cuda.copy_between(to, retained, from, peer.context, bytes, stream);
          },
  };
  // More than 48 KiB has to be asked for, and only the kernels for Ampere and later use that much.
  if (cuda.attribute(device, kCapabilityMajor) >= 8) {
    card.prepare_kernel = [cuda](Kernel* kernel) {
      return cuda.set_kernel_attribute(kernel, kMaxDynamicSharedBytes, kMaxSharedBytes);
    };
  }
  return open_runtime_driver(std::move(card));
}

Card describe_card(const Cuda& cuda, int index) {
  int device = 0;
  std::array<char, 256> name = {};
  size_t memory = 0;
  cuda.check(cuda.device_at(&device, index));
  cuda.check(cuda.device_name(name.data(), name.size() - 1, device));
  cuda.check(cuda.device_memory(&memory, device));
  int version = 0;
  cuda.check(cuda.driver_version(&version));
  const std::string id = fmt::format("cuda:{}", index);
  return {
      .info = {.kind = DeviceInfo::Kind::kGpu,
               .id = id,
               .name = name.data(),
               .target = fmt::format("sm_{}{}", cuda.attribute(device, kCapabilityMajor),
                                     cuda.attribute(device, kCapabilityMinor)),
               .memory_bytes = memory,
               .free_bytes = memory},
      .compute_units = cuda.attribute(device, kMultiprocessorCount),
      .integrated = cuda.attribute(device, kIntegrated) != 0,
      .driver = fmt::format("CUDA {}.{}", version / 1000, version % 1000 / 10),
      .open = [cuda, id, device] { return open_card(cuda, id, device); },
  };
}

}  // namespace

CardSearch find_cuda_cards() {
  std::optional<SharedLibrary> library;
  try {
    library.emplace(kOnWindows ? "nvcuda.dll" : "libcuda.so.1");
  } catch (const Error& error) {
    log_debug("no NVIDIA driver: {}", error.what());
    return {};
  }
  CardSearch search;
  try {
    const Cuda cuda(*library);
    const int status = cuda.init(0);
    if (status == kNoDevice || status == kStubLibrary) return {};
    cuda.check(status);
    int count = 0;
    cuda.check(cuda.device_count(&count));
    for (int index = 0; index < count; ++index) search.cards.push_back(describe_card(cuda, index));
  } catch (const Error& error) {
    search.findings.problems.push_back(
        fmt::format("the NVIDIA driver doesn't work ({}); update it and restart", error.what()));
  }
  return search;
}

}  // namespace ruddle::gpu
