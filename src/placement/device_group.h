// Some GPUs and the CPU as one device. Op::device picks a member.
#pragma once

#include <memory>
#include <vector>

#include "backends/cpu/cpu_device.h"
#include "ops/backend.h"

namespace ruddle {

class DeviceGroup final : public Device {
 public:
  DeviceGroup(std::vector<std::shared_ptr<Device>> gpus, const CpuOptions& cpu,
              const HostingPolicy& hosting = {});

  // The GPUs, then the CPU.
  const std::vector<std::shared_ptr<Device>>& members() const { return members_; }
  std::vector<Footprint> footprints(const Program& program, const StepLimits& limits) const;

  // The first GPU's, with the ids of all.
  const DeviceInfo& info() const override { return info_; }
  Footprint footprint(const Program& program, const StepLimits& limits) const override;
  // The backend keeps its own copy of the Program, though not of the weights.
  std::unique_ptr<Backend> load(const Program& program, const StepLimits& limits) override;
  double measure_read_bandwidth() override { return members_.front()->measure_read_bandwidth(); }

 private:
  std::vector<std::shared_ptr<Device>> members_;
  CpuOptions cpu_;
  HostingPolicy hosting_;
  DeviceInfo info_;
};

}  // namespace ruddle
