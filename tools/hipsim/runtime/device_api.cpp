// HIP's functions for finding and describing cards, and for naming errors.

#include <cstdio>
#include <cstring>

#include "machine/launch.h"
#include "runtime/runtime.h"

namespace ruddle::hipsim {
namespace {

// hipDeviceProp_t has two layouts: that of HIP 5, which the plain function keeps, and R0600.
enum Layout { kOldLayout, kR0600Layout };
constexpr size_t kPropertiesBytes[] = {792, 1472};
constexpr size_t kTargetNameOffset[] = {396, 1160};
constexpr size_t kTotalMemoryOffset[] = {256, 288};
constexpr size_t kUuidOffset = 256;  // R0600 only
constexpr size_t kNameBytes = 256;

struct Property {
  int attribute;     // hipDeviceAttribute_t
  size_t offset[2];  // for each Layout
  int value;
};

std::vector<Property> properties_of(const Card& card) {
  const std::string_view digits = std::string_view(card.target).substr(3);
  const int major = parse_integer(digits.substr(0, digits.size() - 2)).value_or(0);
  const int minor = parse_integer(digits.substr(digits.size() - 2, 1)).value_or(0);
  return {
      {74, {264, 296}, kMaxLdsBytes},            // sharedMemPerBlock
      {71, {272, 304}, 65536},                   // regsPerBlock
      {87, {276, 308}, card.wave_size()},        // warpSize
      {56, {280, 320}, kMaxThreadsPerBlock},     // maxThreadsPerBlock
      {26, {284, 324}, kMaxThreadsPerBlock},     // maxThreadsDim
      {27, {288, 328}, kMaxThreadsPerBlock},     //
      {28, {292, 332}, kMaxThreadsPerBlock},     //
      {29, {296, 336}, INT32_MAX},               // maxGridSize
      {30, {300, 340}, kMaxGridHeight},          //
      {31, {304, 344}, kMaxGridHeight},          //
      {5, {308, 348}, 2'000'000},                // clockRate
      {60, {312, 608}, 1'000'000},               // memoryClockRate
      {59, {316, 612}, 256},                     // memoryBusWidth
      {23, {328, 360}, major},                   // major
      {61, {332, 364}, minor},                   // minor
      {63, {336, 388}, card.multiprocessors()},  // multiProcessorCount
      {19, {340, 616}, 4 << 20},                 // l2CacheSize
      {57, {344, 624}, 2048},                    // maxThreadsPerMultiProcessor
      {8, {360, 576}, 1},                        // concurrentKernels
      {69, {364, 592}, 0},                       // pciDomainID
      {67, {368, 584}, card.pci_bus()},          // pciBusID
      {68, {372, 588}, 0},                       // pciDeviceID
      {3, {388, 400}, 1},                        // canMapHostMemory
      {16, {652, 396}, card.integrated},         // integrated
  };
}

void copy_text(char* to, int64_t room, const std::string& text) {
  if (!to || room <= 0) fault(Status::kInvalidValue, "there is no room for the text");
  std::snprintf(to, room, "%s", text.c_str());
}

void fill_properties(char* bytes, const Card& card, Layout layout) {
  std::memset(&output(bytes), 0, kPropertiesBytes[layout]);
  copy_text(bytes, kNameBytes, card.name);
  copy_text(bytes + kTargetNameOffset[layout], kNameBytes, card.target + card.features);
  std::memcpy(bytes + kTotalMemoryOffset[layout], &card.memory_bytes, sizeof(card.memory_bytes));
  if (layout == kR0600Layout) card.uuid().copy(bytes + kUuidOffset, 16);
  for (const Property& property : properties_of(card)) {
    std::memcpy(bytes + property.offset[layout], &property.value, sizeof(property.value));
  }
}

bool are_peers(Runtime& runtime, int device, int peer) {
  const Card& first = runtime.device(device).card;
  const Card& second = runtime.device(peer).card;
  return device != peer && first.peers != Card::Peers::kAbsent && second.peers != Card::Peers::kAbsent;
}

struct ErrorText {
  Status status;
  const char* name;
  const char* description;
};

constexpr ErrorText kErrorTexts[] = {
    {Status::kUnknown, "hipErrorUnknown", "unknown error"},
    {Status::kSuccess, "hipSuccess", "no error"},
    {Status::kInvalidValue, "hipErrorInvalidValue", "invalid argument"},
    {Status::kOutOfMemory, "hipErrorOutOfMemory", "out of memory"},
    {Status::kNotInitialized, "hipErrorNotInitialized", "initialization error"},
    {Status::kInvalidConfiguration, "hipErrorInvalidConfiguration", "invalid configuration argument"},
    {Status::kNoDevice, "hipErrorNoDevice", "no ROCm-capable device is detected"},
    {Status::kInvalidDevice, "hipErrorInvalidDevice", "invalid device ordinal"},
    {Status::kInvalidImage, "hipErrorInvalidImage", "device kernel image is invalid"},
    {Status::kNoBinaryForGpu, "hipErrorNoBinaryForGpu",
     "no kernel image is available for execution on the device"},
    {Status::kInvalidHandle, "hipErrorInvalidHandle", "invalid resource handle"},
    {Status::kIllegalState, "hipErrorIllegalState", "the operation cannot be performed in the present state"},
    {Status::kNotFound, "hipErrorNotFound", "named symbol not found"},
    {Status::kNotReady, "hipErrorNotReady", "device not ready"},
    {Status::kIllegalAddress, "hipErrorIllegalAddress", "an illegal memory access was encountered"},
    {Status::kLaunchTimeOut, "hipErrorLaunchTimeOut", "the launch timed out and was terminated"},
    {Status::kPeerAccessAlreadyEnabled, "hipErrorPeerAccessAlreadyEnabled", "peer access is already enabled"},
    {Status::kHostMemoryAlreadyRegistered, "hipErrorHostMemoryAlreadyRegistered",
     "part or all of the requested memory range is already mapped"},
    {Status::kHostMemoryNotRegistered, "hipErrorHostMemoryNotRegistered",
     "pointer does not correspond to a registered memory region"},
    {Status::kLaunchFailure, "hipErrorLaunchFailure", "unspecified launch failure"},
    {Status::kCaptureUnsupported, "hipErrorStreamCaptureUnsupported",
     "operation not permitted when stream is capturing"},
    {Status::kCaptureInvalidated, "hipErrorStreamCaptureInvalidated",
     "operation failed due to a previous error during capture"},
};

const ErrorText& error_text(Status status) {
  for (const ErrorText& text : kErrorTexts) {
    if (text.status == status) return text;
  }
  return kErrorTexts[0];
}

}  // namespace

HIPSIM_API const char* hipGetErrorName(Status status) { return error_text(status).name; }
HIPSIM_API const char* hipGetErrorString(Status status) { return error_text(status).description; }

HIPSIM_API Status hipInit(unsigned /*flags*/) {
  return api_call(__func__, [](Runtime& runtime) { runtime.device(0); });
}

HIPSIM_API Status hipRuntimeGetVersion(int* version) {
  return api_call(__func__, [&](Runtime& runtime) { output(version) = runtime.version; });
}

HIPSIM_API Status hipDriverGetVersion(int* version) {
  return api_call(__func__, [&](Runtime& runtime) { output(version) = runtime.version; });
}

HIPSIM_API Status hipGetDeviceCount(int* count) {
  if (count) *count = 0;
  return api_call(__func__, [&](Runtime& runtime) {
    runtime.device(0);
    output(count) = runtime.devices.size();
  });
}

HIPSIM_API Status hipSetDevice(int device) {
  return api_call(__func__, [&](Runtime& runtime) { runtime.select_device(device); });
}

HIPSIM_API Status hipGetDevice(int* device) {
  return api_call(__func__, [&](Runtime& runtime) { output(device) = runtime.usable_device(); });
}

HIPSIM_API Status hipGetDeviceProperties(char* properties, int device) {
  return api_call(__func__, [&](Runtime& runtime) {
    fill_properties(properties, runtime.device(device).card, kOldLayout);
  });
}

HIPSIM_API Status hipGetDevicePropertiesR0600(char* properties, int device) {
  return api_call(__func__, [&](Runtime& runtime) {
    fill_properties(properties, runtime.device(device).card, kR0600Layout);
  });
}

HIPSIM_API Status hipDeviceGetAttribute(int* value, int attribute, int device) {
  return api_call(__func__, [&](Runtime& runtime) {
    for (const Property& property : properties_of(runtime.device(device).card)) {
      if (property.attribute != attribute) continue;
      output(value) = property.value;
      return;
    }
    fault(Status::kInvalidValue, "attribute {} is not simulated", attribute);
  });
}

HIPSIM_API Status hipDeviceGetPCIBusId(char* text, int room, int device) {
  return api_call(__func__, [&](Runtime& runtime) {
    copy_text(text, room, fmt::format("0000:{:02x}:00.0", runtime.device(device).card.pci_bus()));
  });
}

HIPSIM_API Status hipDeviceGetUuid(char* uuid, int device) {
  return api_call(__func__,
                  [&](Runtime& runtime) { runtime.device(device).card.uuid().copy(&output(uuid), 16); });
}

HIPSIM_API Status hipDeviceGetName(char* text, int room, int device) {
  return api_call(__func__,
                  [&](Runtime& runtime) { copy_text(text, room, runtime.device(device).card.name); });
}

HIPSIM_API Status hipDeviceCanAccessPeer(int* can_access, int device, int peer) {
  return api_call(__func__, [&](Runtime& runtime) { output(can_access) = are_peers(runtime, device, peer); });
}

HIPSIM_API Status hipDeviceEnablePeerAccess(int peer, unsigned flags) {
  return api_call(__func__, [&](Runtime& runtime) {
    const int device = runtime.usable_device();
    if (flags != 0) fault(Status::kInvalidValue, "the flags are {}, and must be 0", flags);
    if (!are_peers(runtime, device, peer))
      fault(Status::kInvalidDevice, "card {} has no peer access to card {}", device, peer);
    if (!runtime.device(device).enabled_peers.insert(peer).second)
      fault(Status::kPeerAccessAlreadyEnabled, "card {} already has access to card {}", device, peer);
  });
}

HIPSIM_API Status hipDeviceTotalMem(size_t* bytes, int device) {
  return api_call(__func__,
                  [&](Runtime& runtime) { output(bytes) = runtime.device(device).card.memory_bytes; });
}

}  // namespace ruddle::hipsim
