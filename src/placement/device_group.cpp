#include "placement/device_group.h"

#include <algorithm>
#include <utility>

#include "backends/split/split_backend.h"

namespace ruddle {
namespace {

// What a loaded model's backends refer to.
struct Loaded {
  std::unique_ptr<ExpertHost> host;
  ProgramSplit split;
};

bool hosts_experts(const Program& program) {
  return std::ranges::any_of(program.ops, [](const Op& op) { return hosted_experts(op) != nullptr; });
}

}  // namespace

DeviceGroup::DeviceGroup(std::vector<std::shared_ptr<Device>> gpus, const CpuOptions& cpu,
                         const HostingPolicy& hosting)
    : members_(std::move(gpus)), cpu_(cpu), hosting_(hosting), info_(members_.at(0)->info()) {
  for (size_t i = 1; i < members_.size(); ++i) info_.id += "/" + members_[i]->info().id;
  members_.push_back(open_cpu_device(cpu));
}

std::vector<Footprint> DeviceGroup::footprints(const Program& program, const StepLimits& limits) const {
  std::vector<Footprint> all(members_.size());
  for (const auto& [device, share] : split_program(program).shares)
    all[device] = members_[device]->footprint(share, limits);
  all.back() += expert_host_footprint(program, limits, cpu_);
  return all;
}

Footprint DeviceGroup::footprint(const Program& program, const StepLimits& limits) const {
  Footprint sum;
  for (const Footprint& own : footprints(program, limits)) sum += own;
  return sum;
}

std::unique_ptr<Backend> DeviceGroup::load(const Program& program, const StepLimits& limits) {
  const auto loaded = std::make_shared<Loaded>();
  Program own = program;
  if (hosts_experts(own)) loaded->host = open_expert_host(own, limits, cpu_);
  loaded->split = split_program(own);

  std::vector<std::unique_ptr<StageBackend>> stages;
  for (const auto& [index, share] : loaded->split.shares) {
    Device& device = *members_[index];
    std::unique_ptr<Backend> backend = hosts_experts(share)
                                           ? device.load_beside(*loaded->host, hosting_, share, limits)
                                           : device.load(share, limits);
    stages.emplace_back(&dynamic_cast<StageBackend&>(*backend.release()));
  }
  std::unique_ptr<Backend> backend =
      stages.size() == 1 ? std::move(stages.front()) : join_stages(loaded->split, std::move(stages));
  backend->keep_alive(loaded);
  return backend;
}

}  // namespace ruddle
