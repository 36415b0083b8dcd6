#include "backends/cpu/cpu_device.h"

#include <fmt/format.h>

#include "backends/cpu/cpu_backend.h"
#include "backends/cpu/cpu_expert_host.h"
#include "backends/host/host_bandwidth.h"
#include "base/cpu_count.h"
#include "base/cpu_features.h"
#include "base/environment.h"
#include "base/error.h"

namespace ruddle {
namespace {

struct InstructionSet {
  const char* name;
  const cpu::Kernels* kernels;
};

#ifdef __x86_64__
// As measured: each span's products are stored and scaled, which eats the gain with few rows or short spans.
bool tiles_pay(const cpu::WeightTile& tile, const cpu::ProjectionInput& input) {
  constexpr int kLeastRows = 64;
  return input.rows >= kLeastRows && weight_format(tile.type).scale_span >= cpu::kGroup;
}

const cpu::Kernels& amx_kernels() {
  static const cpu::Kernels kKernels = [] {
    cpu::Kernels kernels = cpu::avx512_vnni::kKernels;
    kernels.multiply_many = [](const cpu::WeightTile& tile, const cpu::ProjectionInput& input, void* panels,
                               float* products) {
      if (!tiles_pay(tile, input) || !cpu::amx::try_multiply_many(tile, input, panels, products))
        cpu::avx512_vnni::kKernels.multiply_many(tile, input, panels, products);
    };
    return kernels;
  }();
  return kKernels;
}
#endif

std::vector<InstructionSet> supported_sets() {
  std::vector<InstructionSet> sets;
#ifdef __x86_64__
  const CpuFeatures features = cpu_features();
  if (features.amx) sets.push_back({"amx", &amx_kernels()});
  if (features.avx512_vnni) sets.push_back({"avx512-vnni", &cpu::avx512_vnni::kKernels});
  if (features.avx2) sets.push_back({"avx2", &cpu::avx2::kKernels});
#endif
  sets.push_back({"portable", &cpu::portable::kKernels});
  return sets;
}

InstructionSet choose_set(const CpuOptions& options) {
  const std::string wanted = options.instruction_set.empty()
                                 ? environment_variable("RUDDLE_CPU_ISA").value_or("")
                                 : options.instruction_set;
  for (const InstructionSet& set : supported_sets()) {
    if (wanted.empty() || wanted == set.name) return set;
  }
  fail("this CPU has no '{}' kernels; unset RUDDLE_CPU_ISA, or set it to one of {}", wanted,
       fmt::join(cpu_instruction_sets(), ", "));
}

int thread_count(const CpuOptions& options) {
  return options.threads > 0 ? options.threads : default_thread_count();
}

class CpuDevice final : public Device {
 public:
  CpuDevice(const InstructionSet& set, int threads) : kernels_(*set.kernels), threads_(threads) {
    const SystemMemory memory = system_memory();
    info_ = {DeviceInfo::Kind::kCpu, "cpu", cpu_name(), set.name, memory.total_bytes, memory.available_bytes};
  }

  const DeviceInfo& info() const override { return info_; }

  Footprint footprint(const Program& program, const StepLimits& limits) const override {
    return cpu::CpuBackend::footprint(program, limits, threads_);
  }

  std::unique_ptr<Backend> load(const Program& program, const StepLimits& limits) override {
    return std::make_unique<cpu::CpuBackend>(program, limits, kernels_, threads_);
  }

  double measure_read_bandwidth() override {
    ThreadPool pool(threads_);
    return measure_host_bandwidth(pool, kernels_.sum_words);
  }

 private:
  const cpu::Kernels& kernels_;
  int threads_;
  DeviceInfo info_;
};

}  // namespace

std::vector<std::string> cpu_instruction_sets() {
  std::vector<std::string> names;
  for (const InstructionSet& set : supported_sets()) names.emplace_back(set.name);
  return names;
}

std::unique_ptr<Device> open_cpu_device(const CpuOptions& options) {
  return std::make_unique<CpuDevice>(choose_set(options), thread_count(options));
}

std::unique_ptr<ExpertHost> open_expert_host(Program& program, const StepLimits& limits,
                                             const CpuOptions& options) {
  return cpu::host_experts(program, limits, *choose_set(options).kernels, thread_count(options));
}

Footprint expert_host_footprint(const Program& program, const StepLimits& limits, const CpuOptions& options) {
  return cpu::hosted_experts_footprint(program, limits, thread_count(options));
}

}  // namespace ruddle
