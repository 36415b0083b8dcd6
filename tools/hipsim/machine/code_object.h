#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "machine/target.h"

namespace ruddle::hipsim {

// The 64 bytes from which the hardware starts a kernel (LLVM's AMDGPUUsage, "Kernel Descriptor").
struct KernelDescriptor {
  uint32_t lds_bytes;
  uint32_t scratch_bytes;
  uint32_t argument_bytes;
  uint32_t reserved0;
  int64_t entry_offset;
  uint32_t reserved1[5];
  uint32_t resources3;
  uint32_t resources1;
  uint32_t resources2;
  uint16_t properties;
  uint16_t preloaded_arguments;
  uint32_t reserved2;

  int wave_size() const { return properties >> 10 & 1 ? 32 : 64; }
};
static_assert(sizeof(KernelDescriptor) == 64);

struct KernelArgument {
  std::string kind;  // the metadata's value_kind, such as by_value or hidden_block_count_x
  uint32_t offset;
  uint32_t size;

  bool is_hidden() const { return kind.starts_with("hidden_"); }
};

struct KernelInfo {
  std::string name;
  KernelDescriptor descriptor;
  uint64_t entry;  // an offset in the image
  std::vector<KernelArgument> arguments;
  uint32_t argument_bytes;
  uint32_t max_threads;
  int vgprs;
  int agprs;
};

struct FunctionRange {
  uint64_t start;
  uint64_t size;
};

// A code object may demand that a feature of the card be on or off.
enum class FeatureDemand { kUnsupported, kAny, kOff, kOn };

// A parsed AMDGPU ELF file.
struct CodeObject {
  // Like HIP, this takes the file's size from its headers.
  explicit CodeObject(const uint8_t* elf);

  // The loadable segments as they lie in memory at `address`.
  std::vector<uint8_t> relocated_image(uint64_t address) const;

  struct Relocation {
    uint64_t place;
    uint64_t target;
  };

  const Target* target;
  FeatureDemand xnack;
  FeatureDemand sramecc;
  int version;
  std::vector<uint8_t> image;
  std::vector<Relocation> relocations;
  std::vector<FunctionRange> functions;
  std::vector<KernelInfo> kernels;
};

}  // namespace ruddle::hipsim
