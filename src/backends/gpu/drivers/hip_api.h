// The part of AMD's HIP runtime that Ruddle calls, declared here so that building needs no SDK.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "backends/gpu/drivers/runtime_driver.h"

namespace ruddle::gpu {

// From hip_runtime_api.h.
inline constexpr int kHipNoDevice = 100;
inline constexpr int kHipInvalidDevice = 101;
inline constexpr int kHipAttributeIntegrated = 16;
inline constexpr int kHipAttributeMultiprocessors = 63;

// hipDeviceProp_t, which starts with the card's name. All else that Ruddle needs has a call of its own.
struct HipPropertiesLayout {
  const char* function;
  size_t bytes;
  size_t target_offset;  // Of gcnArchName.
};

// HIP 6 changed the structure and renamed the function. The plain name keeps the old layout.
inline constexpr HipPropertiesLayout kHip6Properties = {"hipGetDevicePropertiesR0600", 1472, 1160};
inline constexpr HipPropertiesLayout kHip5Properties = {"hipGetDeviceProperties", 792, 396};

constexpr int hip_version(int major, int minor) { return major * 10'000'000 + minor * 100'000; }

// The first that loads code objects of version 5.
inline constexpr int kOldestHip = hip_version(5, 7);

// "6.3.42134", or "5.7" where the last part is zero.
std::string format_hip_version(int version);

// "gfx90a:sramecc+:xnack-". Ruddle's kernels run under any setting of the features.
struct TargetName {
  std::string base;
  std::vector<std::string> features;
};

TargetName parse_target_name(std::string_view name);

struct HipDevice {
  std::string name;
  TargetName target;
  std::string pci_address;
  size_t memory_bytes = 0;
  int multiprocessors = 0;  // On RDNA, each is a pair of compute units.
  bool integrated = false;
};

struct HipApi {
  RuntimeCalls calls;
  int (*init)(unsigned flags);
  int (*runtime_version)(int* version);
  const char* (*error_string)(int status);
  int (*device_count)(int* count);
  int (*set_device)(int device);
  int (*device_memory)(size_t* bytes, int device);
  int (*device_attribute)(int* value, int attribute, int device);
  int (*device_pci_address)(char* text, int size, int device);
  int (*device_properties)(void* properties, int device);
  int (*can_reach)(int* result, int device, int peer);
  int (*enable_peer)(int peer, unsigned flags);
  int (*copy_between)(void* to, int to_device, const void* from, int from_device, size_t bytes,
                      Stream* stream);
  HipPropertiesLayout properties_layout;

  // Fails if the library can't be opened or lacks a function.
  explicit HipApi(const std::string& library_path);

  // 0 if the runtime won't say, as some don't without a card.
  int version() const;
  // In HIP's order, so after the visibility variables. Fails if the runtime does.
  std::vector<HipDevice> devices() const;
  std::string describe(int status) const;
};

}  // namespace ruddle::gpu
