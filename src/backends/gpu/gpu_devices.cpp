#include "backends/gpu/gpu_devices.h"

#include <fmt/format.h>

#include <algorithm>
#include <tuple>
#include <utility>

#include "backends/gpu/drivers/card.h"
#include "backends/gpu/gpu_backend.h"
#include "backends/gpu/kernel_images.h"
#include "backends/gpu/memory_map.h"
#include "base/error.h"

namespace ruddle::gpu {
namespace {

// Enough to plan for, but not to run on.
class AssumedGpu : public Device {
 public:
  AssumedGpu(DeviceInfo info, const Family& family) : info_(std::move(info)), family_(family) {}

  const DeviceInfo& info() const override { return info_; }
  Footprint footprint(const Program& program, const StepLimits& limits) const override {
    return MemoryMap(program, limits, family_).footprint();
  }
  std::unique_ptr<Backend> load(const Program&, const StepLimits&) override { refuse(); }
  double measure_read_bandwidth() override { refuse(); }

 private:
  [[noreturn]] void refuse() const {
    fail("{} is only assumed, so nothing can run on it; drop --assume", info_.id);
  }

  DeviceInfo info_;
  const Family& family_;
};

class OpenGpu final : public AssumedGpu {
 public:
  OpenGpu(DeviceInfo info, std::unique_ptr<Gpu> gpu, Operands operands, bool record_steps)
      : AssumedGpu(std::move(info), gpu->family()),
        gpu_(std::move(gpu)),
        operands_(operands),
        record_steps_(record_steps) {}

  std::unique_ptr<Backend> load(const Program& program, const StepLimits& limits) override {
    return load_on_gpu(*gpu_, program, limits, operands_, record_steps_);
  }
  double measure_read_bandwidth() override { return gpu_->measure_read_bandwidth(); }

 private:
  std::unique_ptr<Gpu> gpu_;
  Operands operands_;
  bool record_steps_;
};

GpuCandidate judge(const Card& card) {
  GpuCandidate candidate = {.info = card.info,
                            .integrated = card.integrated,
                            .shares_host_memory = card.shares_host_memory,
                            .pci_address = card.pci_address,
                            .driver = card.driver};
  const std::string& own_target = card.info.target;
  if (!card.obstacle.empty()) {
    candidate.reason = card.obstacle;
  } else if (const auto target = kernel_target_for(own_target)) {
    candidate.usable = true;
    candidate.reason = fmt::format("runs the {} {} kernels",
                                   has_local_kernels(*target) ? "locally built" : "built-in", *target);
  } else {
    const std::vector<std::string> built = built_targets();
    candidate.reason = fmt::format("this build has no kernels for {} (it has {}); {}", own_target,
                                   built.empty() ? "none" : fmt::format("{}", fmt::join(built, ", ")),
                                   own_target.starts_with("gfx")
                                       ? fmt::format("run `ruddle build-kernels --target {}`", own_target)
                                       : "use a build with a target no newer than the card");
  }
  return candidate;
}

CardSearch find_cards() {
  CardSearch search = find_hip_cards();
  CardSearch nvidia = find_cuda_cards();
  std::ranges::move(nvidia.cards, std::back_inserter(search.cards));
  std::ranges::move(nvidia.findings.problems, std::back_inserter(search.findings.problems));
  return search;
}

GpuSurvey survey_of(const CardSearch& search) {
  GpuSurvey survey = {search.findings};
  for (const Card& card : search.cards) survey.candidates.push_back(judge(card));
  std::ranges::sort(survey.candidates, {}, [](const GpuCandidate& candidate) {
    const DeviceInfo& info = candidate.info;
    return std::tuple(!candidate.usable, candidate.integrated, ~info.memory_bytes, info.id.size(), info.id);
  });
  return survey;
}

Operands choose_operands(const Card& card, const Family& family, GpuOptions::Operands wanted) {
  if (wanted == GpuOptions::Operands::kBest) return family.operands;
  const Operands operands = wanted == GpuOptions::Operands::kF16 ? Operands::kF16 : Operands::kInt8;
  if (!has_operands(family, operands)) {
    fail("{} ({}) has prefill kernels for {} operands only; leave the choice of operands out", card.info.id,
         card.info.target, family.operands == Operands::kF16 ? "f16" : "int8");
  }
  return operands;
}

}  // namespace

const GpuCandidate& GpuSurvey::usable_card(std::string_view id) const {
  std::string choices;
  for (const GpuCandidate& candidate : candidates) {
    if (candidate.info.id == id && candidate.usable) return candidate;
    if (candidate.info.id == id) fail("{} ({}) can't be used: {}", id, candidate.info.name, candidate.reason);
    choices += candidate.info.id + ", ";
  }
  std::vector<std::string> causes = problems;
  causes.insert(causes.end(), minor_problems.begin(), minor_problems.end());
  if (!causes.empty()) fail("there is no GPU {}: {}", id, fmt::join(causes, "; "));
  fail("there is no GPU {} on this machine; --device takes {}cpu or reference", id, choices);
}

GpuSurvey survey_gpus() { return survey_of(find_cards()); }

std::unique_ptr<Device> open_gpu(std::string_view id, const GpuOptions& options) {
  const CardSearch search = find_cards();
  DeviceInfo info = survey_of(search).usable_card(id).info;
  const auto card =
      std::ranges::find_if(search.cards, [&](const Card& found) { return found.info.id == id; });

  const std::string target = *kernel_target_for(card->info.target);
  const Family& family = *kernel_family(target);
  const Operands operands = choose_operands(*card, family, options.prefill_operands);
  auto gpu =
      std::make_unique<Gpu>(card->open(), family, card->compute_units,
                            [target](std::string_view module) { return kernel_image(target, module); });
  info.free_bytes = std::min(gpu->driver().free_bytes(), info.free_bytes);
  return std::make_unique<OpenGpu>(std::move(info), std::move(gpu), operands, options.record_steps);
}

std::unique_ptr<Device> assumed_gpu(std::string_view target, uint64_t memory_bytes) {
  const std::string name(target);
  const bool nvidia = name.starts_with("sm_");
  const Family* family = family_of(nvidia ? kernel_target_for(name).value_or("sm_80").c_str() : name.c_str());
  if (family == nullptr)
    fail("{} is not a GPU target that Ruddle knows; name one such as gfx1100, gfx1201 or sm_80", name);
  return std::make_unique<AssumedGpu>(DeviceInfo{DeviceInfo::Kind::kGpu, nvidia ? "cuda:0" : "hip:0",
                                                 "assumed " + name, name, memory_bytes, memory_bytes},
                                      *family);
}

}  // namespace ruddle::gpu
