// Which devices run a model.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "backends/gpu/gpu_devices.h"
#include "ops/backend.h"

namespace ruddle {

struct DeviceOptions {
  std::string device = "auto";    // Or "cpu", "reference", "hip:N", "cuda:N", or GPUs with commas between.
  std::optional<int> gpu_layers;  // 0 asks for the CPU, and more for a GPU.
  int threads = 0;                // For the CPU. 0 takes what the system allows.
  gpu::GpuOptions gpu;
  HostingPolicy hosting;
  std::optional<int> main_gpu;  // With "auto", the N of hip:N or cuda:N.
  bool self_test = true;        // False where nothing will be computed.
};

// The card that "auto" takes, or null.
const gpu::GpuCandidate* best_gpu(const gpu::GpuSurvey& survey);

// Whether the machine has a GPU, usable or not.
bool shows_a_gpu(const gpu::GpuSurvey& survey);

// Why "auto" prefers `best` to another usable card.
std::string why_passed_over(const gpu::GpuCandidate& candidate, const gpu::GpuCandidate& best);

bool is_gpu_id(std::string_view id);

// Checks a --device value and returns it as DeviceInfo::id spells it. Takes llama.cpp's CUDA0, ROCm0 and
// none, and lists of GPUs with commas or, as in llama-bench, slashes.
std::string parse_device_id(std::string_view text);

// Resolves "auto" and -ngl to devices' ids, and logs why a GPU that is there goes unused. "auto" takes the
// best card alone if that `is_enough`, and else every discrete one. Each function is called only if the
// answer depends on it.
std::vector<std::string> choose_device_ids(const DeviceOptions& options,
                                           const std::function<gpu::GpuSurvey()>& survey,
                                           const std::function<bool(const std::string& id)>& is_enough);

// GPUs come as a DeviceGroup. Without `is_enough`, one card always is.
std::unique_ptr<Device> open_device(const DeviceOptions& options,
                                    const std::function<bool(const Device&)>& is_enough = {});

// Cards that aren't here, written as "gfx1100:24G,gfx1201:16G". They can be planned for, but load nothing.
std::vector<std::shared_ptr<Device>> assume_cards(std::string_view cards);

// "cuda:0 (NVIDIA H100, sm_90)"
std::string describe(const DeviceInfo& device);

}  // namespace ruddle
