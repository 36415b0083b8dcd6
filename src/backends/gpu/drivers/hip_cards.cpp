// AMD cards, through the HIP runtime.
#include <array>
#include <cstring>
#include <optional>

#include "backends/gpu/drivers/card.h"
#include "backends/gpu/drivers/runtime_driver.h"
#include "base/environment.h"
#include "base/shared_library.h"

namespace ruddle::gpu {
namespace {

struct Hip {
  RuntimeCalls calls;
  int (*init)(unsigned flags);
  const char* (*error_string)(int status);
  int (*device_count)(int* count);
  int (*set_device)(int device);
  int (*device_memory)(size_t* bytes, int device);
  int (*device_attribute)(int* value, int attribute, int device);
  int (*device_properties)(void* properties, int device);

  explicit Hip(const SharedLibrary& library) {
    library.bind(init, "hipInit");
    library.bind(error_string, "hipGetErrorString");
    library.bind(device_count, "hipGetDeviceCount");
    library.bind(set_device, "hipSetDevice");
    library.bind(device_memory, "hipDeviceTotalMem");
    library.bind(device_attribute, "hipDeviceGetAttribute");
    library.bind(device_properties, "hipGetDeviceProperties");
    library.bind(calls.memory_info, "hipMemGetInfo");
    library.bind(calls.allocate, "hipMalloc");
    library.bind(calls.free, "hipFree");
    library.bind(calls.allocate_pinned, "hipHostMalloc");
    library.bind(calls.free_pinned, "hipHostFree");
    library.bind(calls.upload, "hipMemcpyHtoDAsync");
    library.bind(calls.download, "hipMemcpyDtoHAsync");
    library.bind(calls.fill, "hipMemsetD8Async");
    library.bind(calls.create_stream, "hipStreamCreateWithFlags");
    library.bind(calls.destroy_stream, "hipStreamDestroy");
    library.bind(calls.wait_for_stream, "hipStreamSynchronize");
    library.bind(calls.create_event, "hipEventCreateWithFlags");
    library.bind(calls.destroy_event, "hipEventDestroy");
    library.bind(calls.mark_event, "hipEventRecord");
    library.bind(calls.wait_for_event, "hipEventSynchronize");
    library.bind(calls.load_module, "hipModuleLoadData");
    library.bind(calls.unload_module, "hipModuleUnload");
    library.bind(calls.find_kernel, "hipModuleGetFunction");
    library.bind(calls.launch, "hipModuleLaunchKernel");
    library.bind(calls.begin_capture, "hipStreamBeginCapture");
    library.bind(calls.end_capture, "hipStreamEndCapture");
    library.bind(calls.instantiate, "hipGraphInstantiate");
    library.bind(calls.destroy_description, "hipGraphDestroy");
    library.bind(calls.destroy_graph, "hipGraphExecDestroy");
    library.bind(calls.replay, "hipGraphLaunch");
  }
};

}  // namespace

CardSearch find_hip_cards() {
  const std::optional<std::string> path = environment_variable("RUDDLE_HIP_LIBRARY");
  if (!path) return {};
  const Hip hip{SharedLibrary(*path)};
  CardSearch search;
  int count = 0;
  if (hip.init(0) != 0 || hip.device_count(&count) != 0) return {};
  for (int index = 0; index < count; ++index) {
    constexpr int kMultiprocessorCount = 63;
    constexpr int kTargetOffset = 396;
    alignas(8) std::array<char, 2048> properties = {};
    Card card;
    size_t memory = 0;
    hip.device_properties(properties.data(), index);
    hip.device_memory(&memory, index);
    hip.device_attribute(&card.compute_units, kMultiprocessorCount, index);
    const std::string target = properties.data() + kTargetOffset;
    card.info = {DeviceInfo::Kind::kGpu,
                 fmt::format("hip:{}", index),
                 properties.data(),
                 target.substr(0, target.find(':')),
                 memory,
                 memory};
    card.open = [hip, index, id = card.info.id] {
      return open_runtime_driver({
          .id = id,
          .calls = hip.calls,
          .describe =
              [hip](int status) { return fmt::format("HIP error {}: {}", status, hip.error_string(status)); },
          .select = [hip, index] { return hip.set_device(index); },
      });
    };
    search.cards.push_back(std::move(card));
  }
  return search;
}

}  // namespace ruddle::gpu
