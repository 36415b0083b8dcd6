// HIP's functions for loading code objects and launching their kernels.

#include <algorithm>
#include <cstring>

#include "machine/launch.h"
#include "runtime/runtime.h"

namespace ruddle::hipsim {
namespace {

// The keys of hipModuleLaunchKernel's `extra` list.
constexpr uintptr_t kBufferPointer = 1;
constexpr uintptr_t kBufferSize = 2;
constexpr uintptr_t kEndOfList = 3;

bool meets(const Card& card, const std::string& feature, FeatureDemand demand) {
  const bool on = card.features.find(feature + "+") != std::string::npos;
  return demand != (on ? FeatureDemand::kOff : FeatureDemand::kOn);
}

void check_loadable(const CodeObject& object, const Card& card, int runtime_version) {
  if (object.target != card.accepted || !meets(card, "xnack", object.xnack) ||
      !meets(card, "sramecc", object.sramecc)) {
    fault(Status::kNoBinaryForGpu, "the code object, for {}, doesn't match the card, a {}{}",
          object.target->name, card.target, card.features);
  }
  const int newest = runtime_version >= 60200000 ? 6 : 5;
  if (object.version < 4 || object.version > newest) {
    fault(Status::kInvalidImage, "the code object has version {}, but this runtime takes 4 to {}",
          object.version, newest);
  }
}

std::vector<uint8_t> arguments_from_list(const KernelInfo& info, void** extra) {
  const uint8_t* buffer = nullptr;
  const size_t* size = nullptr;
  for (; reinterpret_cast<uintptr_t>(*extra) != kEndOfList; extra += 2) {
    const auto key = reinterpret_cast<uintptr_t>(*extra);
    if (key != kBufferPointer && key != kBufferSize)
      fault(Status::kInvalidValue, "`extra` has the unknown key {}", key);
    if (key == kBufferPointer) buffer = static_cast<const uint8_t*>(extra[1]);
    if (key == kBufferSize) size = static_cast<const size_t*>(extra[1]);
  }
  if (!buffer || !size) fault(Status::kInvalidValue, "`extra` lacks the buffer or its size");
  size_t expected = 0;
  for (const KernelArgument& argument : info.arguments) {
    if (!argument.is_hidden()) expected = argument.offset + argument.size;
  }
  if (*size < expected || *size > (expected + 15) / 16 * 16) {
    fault(Status::kInvalidValue, "kernel {} takes {} bytes of arguments, not {}", info.name, expected, *size);
  }
  return {buffer, buffer + expected};
}

std::vector<uint8_t> arguments_from_pointers(const KernelInfo& info, void** pointers) {
  std::vector<uint8_t> bytes;
  for (const KernelArgument& argument : info.arguments) {
    if (argument.is_hidden()) break;
    if (!pointers) fault(Status::kInvalidValue, "kernel {} takes arguments, but got none", info.name);
    bytes.resize(argument.offset + argument.size);
    std::memcpy(&bytes[argument.offset], *pointers++, argument.size);
  }
  return bytes;
}

void run(Runtime& runtime, const Function& function, const Launch& launch) {
  const std::string& name = launch.kernel->info().name;
  const auto module = function.module.lock();
  if (!module) fault(Status::kIllegalAddress, "kernel {} runs after its module was unloaded", name);
  const Card& card = runtime.device(module->device).card;
  if (!card.silicon || card.silicon->generation != launch.kernel->target().generation) {
    fault(Status::kLaunchFailure, "kernel {} is for {}, which the card only poses as", name, card.target);
  }
  if (card.skipped_kernels.contains(name)) return;
  if (launch.kernel->launches == 0) runtime.used_kernels.push_back(function.kernel);
  run_launch(launch, runtime.memory,
             {.device = module->device,
              .seed = runtime.seed++,
              .branch_limit = runtime.branch_limit,
              .count_bank_conflicts = !runtime.report_path.empty(),
              .computes_wrongly = card.wrong_kernels && name.starts_with(*card.wrong_kernels)});
}

}  // namespace

HIPSIM_API Status hipModuleLoadData(void** module, const uint8_t* elf) {
  return api_call(__func__, [&](Runtime& runtime) {
    output(module) = nullptr;
    if (!elf) fault(Status::kInvalidValue, "the code object is null");
    runtime.forbid_during_capture();
    const int device = runtime.usable_device();
    const auto object = std::make_shared<const CodeObject>(elf);
    check_loadable(*object, runtime.device(device).card, runtime.version);
    Allocation& image = runtime.memory.allocate(MemoryKind::kCodeObject, device, object->image.size());
    image.write(0, object->relocated_image(image.address()).data(), image.size());
    Module loaded{device, image.address()};
    for (const KernelInfo& info : object->kernels) {
      loaded.kernels.push_back(std::make_shared<Kernel>(object, info, image.address()));
    }
    *module = runtime.modules.add(std::move(loaded));
  });
}

HIPSIM_API Status hipModuleUnload(void* module) {
  return api_call(__func__, [&](Runtime& runtime) {
    runtime.memory.release(runtime.modules.remove(module)->image_address);
  });
}

HIPSIM_API Status hipModuleGetFunction(void** function, void* module, const char* name) {
  return api_call(__func__, [&](Runtime& runtime) {
    if (!name) fault(Status::kInvalidValue, "the kernel's name is null");
    const std::shared_ptr<Module>& loaded = runtime.modules.at(module);
    const auto kernel = std::find_if(loaded->kernels.begin(), loaded->kernels.end(),
                                     [&](const auto& candidate) { return candidate->info().name == name; });
    if (kernel == loaded->kernels.end()) fault(Status::kNotFound, "the module has no kernel {}", name);
    output(function) = runtime.functions.add({loaded, *kernel});
  });
}

HIPSIM_API Status hipModuleLaunchKernel(void* function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                                        unsigned block_x, unsigned block_y, unsigned block_z,
                                        unsigned lds_bytes, void* stream, void** parameters, void** extra) {
  return api_call(__func__, [&](Runtime& runtime) {
    const Function& launched = *runtime.functions.at(function);
    const auto queue = runtime.stream(stream);
    const auto module = launched.module.lock();
    const KernelInfo& info = launched.kernel->info();
    if (!module || module->device != queue->device()) {
      fault(Status::kInvalidHandle, "kernel {} is not loaded on the stream's card", info.name);
    }
    if (parameters && extra) fault(Status::kInvalidValue, "give kernelParams or extra, not both");
    Launch launch{launched.kernel.get(),
                  {grid_x, grid_y, grid_z},
                  {block_x, block_y, block_z},
                  lds_bytes,
                  extra ? arguments_from_list(info, extra) : arguments_from_pointers(info, parameters)};
    check_limits(launch);
    runtime.enqueue(*queue,
                    [&runtime, launched, launch = std::move(launch)] { run(runtime, launched, launch); });
  });
}

}  // namespace ruddle::hipsim
