#include "backends/gpu/gpu_devices.h"

#include <fmt/format.h>

#include <algorithm>
#include <tuple>
#include <utility>

#include "backends/gpu/drivers/card.h"
#include "backends/gpu/gpu_backend.h"
#include "backends/gpu/kernel_images.h"
#include "backends/gpu/memory_map.h"
#include "backends/gpu/tuning_file.h"
#include "base/error.h"
#include "base/log.h"
#include "base/units.h"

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
  OpenGpu(DeviceInfo info, std::unique_ptr<Gpu> gpu, bool record_steps, bool integrated)
      : AssumedGpu(std::move(info), gpu->family()),
        gpu_(std::move(gpu)),
        record_steps_(record_steps),
        integrated_(integrated) {}

  std::unique_ptr<Backend> load(const Program& program, const StepLimits& limits) override {
    return load_watching_memory(nullptr, {}, program, limits);
  }
  std::unique_ptr<Backend> load_beside(ExpertHost& host, const HostingPolicy& policy, const Program& program,
                                       const StepLimits& limits) override {
    return load_watching_memory(&host, policy, program, limits);
  }
  double measure_read_bandwidth() override { return gpu_->measure_read_bandwidth(); }

 private:
  // Windows drivers put what doesn't suit them in system memory, without an error.
  std::unique_ptr<Backend> load_watching_memory(ExpertHost* host, const HostingPolicy& policy,
                                                const Program& program, const StepLimits& limits) {
    constexpr uint64_t kNoise = 256 * kMiB;  // Other programs come and go too.
    const uint64_t free_before = gpu_->driver().free_bytes();
    std::unique_ptr<Backend> backend =
        load_on_gpu(*gpu_, program, limits, {info().id, record_steps_, host, policy});
    const uint64_t taken = free_before - std::min(free_before, gpu_->driver().free_bytes());
    const uint64_t planned = footprint(program, limits).total();
    log_debug("{} took {} bytes for a plan of {}", info().id, taken, planned);
    if (!integrated_ && taken + kNoise < planned) {
      log_warning(
          "{} of the model seem to be in system memory rather than on {}, which is many times slower; close "
          "other "
          "programs that use the card, or use --vram {}M",
          format_bytes(planned - taken), info().id, taken / kMiB);
    }
    return backend;
  }

  std::unique_ptr<Gpu> gpu_;
  bool record_steps_;
  bool integrated_;
};

GpuCandidate judge(const Card& card) {
  GpuCandidate candidate = {.info = card.info,
                            .integrated = card.integrated,
                            .pci_address = card.pci_address,
                            .driver = card.driver,
                            .compute_units = card.compute_units};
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

Tuning choose_tuning(const GpuCandidate& card, const GpuOptions& options) {
  if (options.tuning != nullptr) return *options.tuning;
  const Family& family = family_of(card);
  if (options.prefill_operands == GpuOptions::Operands::kBest)
    return read_tuning(card).value_or(default_tuning(family));
  const bool halves = options.prefill_operands == GpuOptions::Operands::kF16;
  const std::optional<Tuning> tuning = default_tuning(family, halves ? Operands::kF16 : Operands::kInt8);
  if (!tuning) {
    fail("{} ({}) has prefill kernels for {} operands only; leave the choice of operands out", card.info.id,
         card.info.target, halves ? "int8" : "f16");
  }
  return *tuning;
}

}  // namespace

const Family& family_of(const GpuCandidate& card) {
  return *kernel_family(*kernel_target_for(card.info.target));
}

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
  const GpuCandidate candidate = survey_of(search).usable_card(id);
  DeviceInfo info = candidate.info;
  const auto card =
      std::ranges::find_if(search.cards, [&](const Card& found) { return found.info.id == id; });

  const std::string target = *kernel_target_for(card->info.target);
  const Tuning tuning = choose_tuning(candidate, options);
  auto gpu =
      std::make_unique<Gpu>(card->open(), family_of(candidate), tuning, card->compute_units,
                            [target](std::string_view module) { return kernel_image(target, module); });
  info.free_bytes = std::min(gpu->driver().free_bytes(), info.free_bytes);
  return std::make_unique<OpenGpu>(std::move(info), std::move(gpu), options.record_steps, card->integrated);
}

std::unique_ptr<Device> assumed_gpu(std::string_view target, uint64_t memory_bytes, int index) {
  const std::string name(target);
  const bool nvidia = name.starts_with("sm_");
  const Family* family = family_of(nvidia ? kernel_target_for(name).value_or("sm_80").c_str() : name.c_str());
  if (family == nullptr)
    fail("{} is not a GPU target that Ruddle knows; name one such as gfx1100, gfx1201 or sm_80", name);
  return std::make_unique<AssumedGpu>(
      DeviceInfo{DeviceInfo::Kind::kGpu, fmt::format("{}:{}", nvidia ? "cuda" : "hip", index),
                 "assumed " + name, name, memory_bytes, memory_bytes},
      *family);
}

}  // namespace ruddle::gpu
