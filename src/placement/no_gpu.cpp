// Stands in for ruddle_gpu in a tree without it.
#include "backends/gpu/gpu_devices.h"
#include "base/error.h"

namespace ruddle::gpu {

GpuSurvey survey_gpus() { return {}; }
std::unique_ptr<Device> open_gpu(std::string_view id, const GpuOptions&) {
  fail("{} needs a build with GPU code", id);
}
std::unique_ptr<Device> assumed_gpu(std::string_view target, uint64_t) { return open_gpu(target); }

}  // namespace ruddle::gpu
