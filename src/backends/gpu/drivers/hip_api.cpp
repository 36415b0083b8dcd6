#include "backends/gpu/drivers/hip_api.h"

#include <array>
#include <sstream>

#include "base/shared_library.h"

namespace ruddle::gpu {
namespace {

void bind_calls(const SharedLibrary& library, RuntimeCalls& calls) {
  library.bind(calls.memory_info, "hipMemGetInfo");
  library.bind(calls.allocate, "hipMalloc");
  library.bind(calls.free, "hipFree");
  library.bind(calls.allocate_pinned, "hipHostMalloc");
  library.bind(calls.free_pinned, "hipHostFree");
  library.bind(calls.pin, "hipHostRegister");
  library.bind(calls.unpin, "hipHostUnregister");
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
  library.bind(calls.queue_wait, "hipStreamWaitEvent");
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

void check(const HipApi& hip, int status) {
  if (status != 0) fail("{}", hip.describe(status));
}

int attribute(const HipApi& hip, int device, int which) {
  int value = 0;
  check(hip, hip.device_attribute(&value, which, device));
  return value;
}

HipDevice describe_device(const HipApi& hip, int index) {
  // With room to spare, as a vendor's fork may have added to the structure.
  alignas(8) std::array<char, 4 * kHip6Properties.bytes> properties = {};
  std::array<char, 64> pci_address = {};
  size_t memory_bytes = 0;
  check(hip, hip.device_properties(properties.data(), index));
  check(hip, hip.device_pci_address(pci_address.data(), pci_address.size() - 1, index));
  check(hip, hip.device_memory(&memory_bytes, index));
  return {.name = properties.data(),
          .target = parse_target_name(properties.data() + hip.properties_layout.target_offset),
          .pci_address = pci_address.data(),
          .memory_bytes = memory_bytes,
          .multiprocessors = attribute(hip, index, kHipAttributeMultiprocessors),
          .integrated = attribute(hip, index, kHipAttributeIntegrated) != 0};
}

}  // namespace

std::string format_hip_version(int version) {
  const std::string release =
      fmt::format("{}.{}", version / hip_version(1, 0), version / hip_version(0, 1) % 100);
  const int patch = version % hip_version(0, 1);
  return patch == 0 ? release : fmt::format("{}.{}", release, patch);
}

TargetName parse_target_name(std::string_view name) {
  TargetName target;
  std::istringstream fields{std::string(name)};
  std::getline(fields, target.base, ':');
  for (std::string feature; std::getline(fields, feature, ':');) target.features.push_back(feature);
  return target;
}

HipApi::HipApi(const std::string& library_path) {
  const SharedLibrary library(library_path);
  properties_layout = library.find(kHip6Properties.function) != nullptr ? kHip6Properties : kHip5Properties;
  library.bind(init, "hipInit");
  library.bind(runtime_version, "hipRuntimeGetVersion");
  library.bind(error_string, "hipGetErrorString");
  library.bind(device_count, "hipGetDeviceCount");
  library.bind(set_device, "hipSetDevice");
  library.bind(device_memory, "hipDeviceTotalMem");
  library.bind(device_attribute, "hipDeviceGetAttribute");
  library.bind(device_pci_address, "hipDeviceGetPCIBusId");
  library.bind(device_properties, properties_layout.function);
  library.bind(can_reach, "hipDeviceCanAccessPeer");
  library.bind(enable_peer, "hipDeviceEnablePeerAccess");
  library.bind(copy_between, "hipMemcpyPeerAsync");
  bind_calls(library, calls);
}

int HipApi::version() const {
  int number = 0;
  return runtime_version(&number) == 0 ? number : 0;
}

std::vector<HipDevice> HipApi::devices() const {
  int count = 0;
  int status = init(0);
  if (status == 0) status = device_count(&count);
  // Without a card, HIP 6.1 and earlier call the device invalid.
  if (status == kHipNoDevice || status == kHipInvalidDevice) return {};
  check(*this, status);
  std::vector<HipDevice> found(count);
  for (int index = 0; index < count; ++index) found[index] = describe_device(*this, index);
  return found;
}

std::string HipApi::describe(int status) const {
  const char* text = error_string(status);
  return fmt::format("HIP error {}: {}", status, text != nullptr ? text : "unknown");
}

}  // namespace ruddle::gpu
