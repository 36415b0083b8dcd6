#include "backends/cpu/cpu_expert_host.h"

#include "backends/cpu/expert_runner.h"
#include "backends/cpu/resident_weights.h"

namespace ruddle::cpu {
namespace {

constexpr size_t kCopiedByTask = size_t{256} << 10;

Program hosted_ops(const Program& program) {
  Program hosted;
  for (const Op& op : program.ops) {
    if (hosted_experts(op) != nullptr) hosted.ops.push_back(op);
  }
  return hosted;
}

class CpuExpertHost final : public ExpertHost {
 public:
  CpuExpertHost(Program& program, const StepLimits& limits, const Kernels& kernels, int threads)
      : pool_(threads),
        weights_(program, pool_),
        multiplier_(kernels, pool_.size()),
        runner_(hosted_ops(program), limits, kernels, pool_, multiplier_) {}

  void run(const Experts& op, int rows, float* in, float* choices, float* out) override {
    const int width = op.gate.columns;
    runner_.run(op, {in, rows, width}, {choices, rows, 2 * op.used}, {out, rows, width},
                ExpertRunner::Output::kReplace);
  }

  void copy(std::span<const std::byte> from, std::byte* to) override {
    copy_in_parallel(from, to, kCopiedByTask, pool_);
  }

 private:
  ThreadPool pool_;
  HostedWeights weights_;
  TileMultiplier multiplier_;
  ExpertRunner runner_;
};

}  // namespace

std::unique_ptr<ExpertHost> host_experts(Program& program, const StepLimits& limits, const Kernels& kernels,
                                         int threads) {
  return std::make_unique<CpuExpertHost>(program, limits, kernels, threads);
}

Footprint hosted_experts_footprint(const Program& program, const StepLimits& limits, int threads) {
  const Program hosted = hosted_ops(program);
  Footprint footprint;
  for (const Weight* weight : hosted.weights()) footprint.weights_bytes += weight->bytes();
  if (!hosted.ops.empty())
    footprint.scratch_bytes =
        TileMultiplier::scratch_bytes(threads) + ExpertRunner::scratch_bytes(hosted, limits);
  return footprint;
}

}  // namespace ruddle::cpu
