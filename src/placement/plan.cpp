#include "placement/plan.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/mapped_file.h"
#include "base/units.h"
#include "placement/device_choice.h"

namespace ruddle {
namespace {

constexpr int kLargestAutomaticContext = 32768;
constexpr int kSmallestAutomaticContext = 8192;
// A shrunk context is a multiple of this.
constexpr int kContextStep = 256;

bool is_gpu(const DeviceInfo& device) { return device.kind == DeviceInfo::Kind::kGpu; }

// The margin is for the driver's own allocations and the desktop. The system makes room in host memory by
// paging, so there the total counts rather than what is free now.
uint64_t budget_of(const DeviceInfo& device, const PlanOptions& options) {
  const uint64_t room = is_gpu(device) ? device.free_bytes : device.memory_bytes;
  const uint64_t budget = room - std::min(512 * kMiB, room / 8);
  return is_gpu(device) && options.vram_bytes ? std::min(budget, *options.vram_bytes) : budget;
}

StepLimits limits_for(int context, const PlanOptions& options) {
  StepLimits limits;
  limits.sequences = options.sequences;
  limits.pages_per_sequence = ceil_div(context, kPageTokens);
  limits.pages = limits.pages_per_sequence * options.sequences;
  limits.rows =
      static_cast<int>(std::min<int64_t>(options.micro_batch, int64_t{context} * options.sequences));
  limits.outputs = std::min(limits.rows, std::max(options.sequences, options.scored_rows));
  limits.adjustments = options.adjustments;
  return limits;
}

void check_range(std::string_view what, int value, int most) {
  if (value < 1 || value > most) fail("{} of {} is out of range; use 1 to {}", what, value, most);
}

// The largest multiple of kContextStep below `too_large` that fits, or 0.
template <class Fits>
int largest_context(int too_large, const Fits& fits) {
  int low = 0;
  int high = ceil_div(too_large, kContextStep);
  while (high - low > 1) {
    const int middle = (low + high) / 2;
    (fits(middle * kContextStep) ? low : high) = middle;
  }
  return low * kContextStep;
}

[[noreturn]] void refuse(const Plan::DeviceShare& share, int context, int context_that_fits) {
  const Footprint& needed = share.footprint;
  std::string remedy =
      context_that_fits > 0 ? fmt::format("-c {}", context_that_fits) : "a smaller model or quantization";
  if (is_gpu(share.device)) remedy += ", or --device cpu";
  fail(
      "the model needs {} at a context of {} (weights {}, cache {}, scratch {}), but {} has a budget of {}; "
      "use {}",
      format_bytes(needed.total()), context, format_bytes(needed.weights_bytes),
      format_bytes(needed.cache_bytes), format_bytes(needed.scratch_bytes), describe(share.device),
      format_bytes(share.budget_bytes), remedy);
}

}  // namespace

Plan make_plan(const Program& program, int trained_context, const Device& device,
               const PlanOptions& options) {
  Plan plan;
  plan.context = options.context.value_or(std::min(trained_context, kLargestAutomaticContext));
  if (plan.context == 0) plan.context = trained_context;
  check_range("a context", plan.context, kMaxContext);
  check_range("a micro-batch", options.micro_batch, kMaxMicroBatch);
  check_range("a number of sequences", options.sequences, kMaxSequences);

  const uint64_t budget = budget_of(device.info(), options);
  const auto share_at = [&](int context) {
    return Plan::DeviceShare{device.info(), budget, device.footprint(program, limits_for(context, options))};
  };
  const auto fits = [&](int context) { return share_at(context).footprint.total() <= budget; };

  if (!fits(plan.context)) {
    const int largest = largest_context(plan.context, fits);
    const int least = options.context ? plan.context : std::min(plan.context, kSmallestAutomaticContext);
    if (largest < least) refuse(share_at(least), least, largest);
    plan.notes.push_back(fmt::format("the context is {} tokens, as {} wouldn't fit in {}", largest,
                                     plan.context, format_bytes(budget)));
    plan.context = largest;
  }
  if (plan.context > trained_context) {
    plan.notes.push_back(
        fmt::format("the context of {} tokens is more than the {} that the model was trained on",
                    plan.context, trained_context));
  }
  plan.limits = limits_for(plan.context, options);
  plan.devices = {share_at(plan.context)};
  return plan;
}

std::unique_ptr<Backend> load_backend(const Program& program, Device& device, const Plan& plan) {
  std::unique_ptr<Backend> backend = device.load(program, plan.limits);
  if (is_gpu(device.info())) {
    for (const Weight* weight : program.weights()) release_mapped_pages({weight->data, weight->bytes()});
  }
  return backend;
}

}  // namespace ruddle
