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

// Each row of a step needs room in an exact page. At the largest automatic context, those pages and a turbo3
// cache together stay within kTurbo3Share of f16, which takes a smaller step where heads are small.
int automatic_micro_batch(const Program& program) {
  constexpr double kTurbo3Share = 0.22;
  constexpr int kRowStep = 128;
  int rows = kDefaultMicroBatch;
  for (const CacheLayer& layer : program.cache_layers) {
    const double codes = static_cast<double>(cached_vector_bytes(CacheType::kTurbo3, layer.head_size)) /
                         static_cast<double>(cached_vector_bytes(CacheType::kF16, layer.head_size));
    const double exact_tokens = (kTurbo3Share - codes) * kLargestAutomaticContext;
    while (rows > kRowStep && exact_pages_for(1, rows) * kPageTokens > exact_tokens) rows -= kRowStep;
  }
  return rows;
}

StepLimits limits_for(const Program& program, int context, const PlanOptions& options) {
  const bool has_window =
      options.cache.f16_window && std::ranges::any_of(program.cache_layers, &CacheLayer::compressed);
  const int micro_batch =
      options.micro_batch.value_or(has_window ? automatic_micro_batch(program) : kDefaultMicroBatch);
  StepLimits limits;
  limits.sequences = options.sequences;
  limits.pages_per_sequence = ceil_div(context, kPageTokens);
  limits.pages = limits.pages_per_sequence * (options.shared_context ? 1 : options.sequences);
  limits.rows = static_cast<int>(std::min<int64_t>(micro_batch, int64_t{context} * options.sequences));
  limits.outputs = std::min(limits.rows, std::max(options.sequences, options.scored_rows));
  limits.adjustments = options.adjustments;
  limits.exact_pages = has_window ? exact_pages_for(limits.sequences, limits.rows) : 0;
  return limits;
}

void check_range(std::string_view what, int value, int most) {
  if (value < 1 || value > most) fail("{} of {} is out of range; use 1 to {}", what, value, most);
}

class Planner {
 public:
  Planner(const Program& program, const Device& device, const PlanOptions& options)
      : program_(program),
        device_(device),
        options_(options),
        budget_(budget_of(device.info(), options)),
        candidates_(cache_candidates(program, options.cache)),
        designer_(program, options.cache) {}

  Plan plan(int wanted_context) {
    Plan plan = options_.context ? compress(wanted_context) : compress_and_shrink(wanted_context);
    if (plan.cache_types != candidates_.front()) {
      plan.notes.push_back(fmt::format("the cache is {}, as {} wouldn't fit in {}; -ctk and -ctv set it",
                                       plan.cache_types.name(), candidates_.front().name(),
                                       format_bytes(budget_)));
    }
    if (const auto note = describe_widened_keys(plan.cache_layers, plan.cache_types))
      plan.notes.push_back(*note);
    if (plan.context < wanted_context) {
      plan.notes.push_back(fmt::format("the context is {} tokens, as {} wouldn't fit in {}", plan.context,
                                       wanted_context, format_bytes(budget_)));
    }
    return plan;
  }

 private:
  Plan plan_at(int context, CacheTypes types) {
    program_.cache_layers = designer_.layers(types, context);
    const StepLimits limits = limits_for(program_, context, options_);
    return {.context = context,
            .limits = limits,
            .cache_types = types,
            .cache_layers = program_.cache_layers,
            .devices = {{device_.info(), budget_, device_.footprint(program_, limits)}}};
  }

  bool fits(const Plan& plan) const { return plan.devices.front().footprint.total() <= budget_; }

  // `most` if it fits, else the largest multiple of kContextStep that does, or 0.
  int largest_context(int most, CacheTypes types) {
    if (fits(plan_at(most, types))) return most;
    int low = 0;
    int high = ceil_div(most, kContextStep);
    while (high - low > 1) {
      const int middle = (low + high) / 2;
      (fits(plan_at(middle * kContextStep, types)) ? low : high) = middle;
    }
    return low * kContextStep;
  }

  // The mildest types that fit.
  Plan compress(int context) {
    for (const CacheTypes types : candidates_) {
      if (Plan plan = plan_at(context, types); fits(plan)) return plan;
    }
    refuse(context);
  }

  // A context that nobody asked for is worth the first step of compression, to q8_0, but no more.
  Plan compress_and_shrink(int context) {
    if (Plan plan = plan_at(context, candidates_.front()); fits(plan)) return plan;
    const CacheTypes mild = candidates_[std::min<size_t>(1, candidates_.size() - 1)];
    const int least = std::min(context, kSmallestAutomaticContext);
    const int largest = largest_context(context, mild);
    return largest >= least ? plan_at(largest, mild) : compress(least);
  }

  [[noreturn]] void refuse(int context) {
    int context_that_fits = 0;
    for (const CacheTypes types : candidates_)
      context_that_fits = std::max(context_that_fits, largest_context(context, types));
    std::string remedy =
        context_that_fits > 0 ? fmt::format("-c {}", context_that_fits) : "a smaller model or quantization";
    const CacheTypes smallest{CacheType::kTurbo3, CacheType::kTurbo3};
    if (candidates_.back().compressed() && fits(plan_at(context, smallest)))
      remedy += ", or the less exact -ctk turbo3 -ctv turbo3";
    if (is_gpu(device_.info())) remedy += ", or --device cpu";
    const Footprint needed = plan_at(context, candidates_.back()).devices.front().footprint;
    fail(
        "the model needs {} at a context of {} (weights {}, {} cache {}, scratch {}), but {} has a budget of "
        "{}; use {}",
        format_bytes(needed.total()), context, format_bytes(needed.weights_bytes), candidates_.back().name(),
        format_bytes(needed.cache_bytes), format_bytes(needed.scratch_bytes), describe(device_.info()),
        format_bytes(budget_), remedy);
  }

  Program program_;  // With the cache layers last tried.
  const Device& device_;
  const PlanOptions& options_;
  const uint64_t budget_;
  const std::vector<CacheTypes> candidates_;
  CacheDesigner designer_;
};

}  // namespace

Plan make_plan(const Program& program, int trained_context, const Device& device,
               const PlanOptions& options) {
  int context = options.context.value_or(std::min(trained_context, kLargestAutomaticContext));
  if (context == 0) context = trained_context;
  check_range("a context", context, kMaxContext);
  check_range("a micro-batch", options.micro_batch.value_or(kDefaultMicroBatch), kMaxMicroBatch);
  check_range("a number of sequences", options.sequences, kMaxSequences);

  Plan plan = Planner(program, device, options).plan(context);
  if (plan.context > trained_context) {
    plan.notes.push_back(
        fmt::format("the context of {} tokens is more than the {} that the model was trained on",
                    plan.context, trained_context));
  }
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
