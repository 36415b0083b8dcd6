// Which device runs a model.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "backends/gpu/gpu_devices.h"
#include "ops/backend.h"

namespace ruddle {

struct DeviceOptions {
  std::string device = "auto";    // Or "cpu", "reference", "hip:N", "cuda:N".
  std::optional<int> gpu_layers;  // 0 asks for the CPU; the model's number of layers or more, for a GPU.
  int threads = 0;                // For the CPU. 0 takes what the system allows.
  gpu::GpuOptions gpu;
  bool self_test = true;  // False where nothing will be computed.
};

// The card that "auto" takes, or null.
const gpu::GpuCandidate* best_gpu(const gpu::GpuSurvey& survey);

// Whether the machine has a GPU, usable or not.
bool shows_a_gpu(const gpu::GpuSurvey& survey);

// Why "auto" prefers `best` to another usable card.
std::string why_passed_over(const gpu::GpuCandidate& candidate, const gpu::GpuCandidate& best);

bool is_gpu_id(std::string_view id);

// Checks a --device value and returns it as DeviceInfo::id spells it. Takes llama.cpp's CUDA0, ROCm0 and
// none.
std::string parse_device_id(std::string_view text);

// Refuses a number of layers that would put only part of the model on the GPU.
void check_gpu_layers(std::optional<int> gpu_layers, int model_layers);

// Resolves "auto" and -ngl to a device's id, and logs why a GPU that is there goes unused. `survey` is called
// only if the answer depends on it.
std::string choose_device_id(const DeviceOptions& options, int model_layers,
                             const std::function<gpu::GpuSurvey()>& survey);

std::unique_ptr<Device> open_device(const DeviceOptions& options, int model_layers);

// A card that isn't here, written as "gfx1100:24G". It can be planned for, but loads nothing.
std::unique_ptr<Device> assume_device(std::string_view card);

// "cuda:0 (NVIDIA H100, sm_90)"
std::string describe(const DeviceInfo& device);

}  // namespace ruddle
