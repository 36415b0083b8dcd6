#include <algorithm>

#include "base/cpu_count.h"
#include "base/log.h"
#include "cli/bench_report.h"
#include "cli/bench_runner.h"
#include "cli/commands.h"
#include "cli/model_flags.h"
#include "engine/speculation/options.h"
#include "models/pooling.h"
#include "placement/plan_summary.h"

namespace ruddle::cli {
namespace {

struct BenchFlags {
  ModelFlags model;
  std::vector<int> prompt_tokens = {512};
  std::vector<int> generated_tokens = {128};
  std::vector<int> depths = {0};
  std::vector<int> verified_tokens = {1};
  std::vector<int> streams = {1};
  std::vector<int> micro_batches = {0};  // 0 is as the plan chooses.
  std::vector<std::string> devices = {"auto"};
  std::vector<std::optional<int>> gpu_layers = {std::nullopt};
  std::vector<int> threads = {0};
  std::vector<gpu::GpuOptions::Operands> gpu_operands = {gpu::GpuOptions::Operands::kBest};
  CacheTypeLists cache_types;
  int repeats = 5;
  float skew = 0;
  bool skip_warm_up = false;
  BenchReport::Format format = BenchReport::Format::kMarkdown;

  void add_to(CommandLine& line);
  std::vector<BenchTest> tests() const;
  std::vector<DeviceOptions> device_options() const;
};

void BenchFlags::add_to(CommandLine& line) {
  constexpr IntWithin kTokens{0, kMaxContext};
  model.add_single_valued_to(line);
  line.add_list("-p,--n-prompt", prompt_tokens, kTokens, "Prompt lengths (default 512); 0 for none");
  line.add_list("-n,--n-gen", generated_tokens, kTokens, "Tokens to generate (default 128); 0 for none");
  line.add_list("-d,--n-depth", depths, kTokens, "Tokens in the cache beforehand (default 0)");
  line.add_list("--verify", verified_tokens, IntWithin{1, kMostDrafts + 1},
                "Tokens that each decode step verifies, as in speculation, such as 1,4 (default 1)");
  line.add_list("--streams", streams, IntWithin{1, kMaxSequences}, "Sequences that run together (default 1)");
  line.add_list("-ub,--ubatch-size", micro_batches, kMicroBatch,
                "Most prompt tokens in one step (by default as `run` would choose)");
  line.add_list("-dev,--device", devices, parse_device_id,
                "Each of auto, cpu, reference, hip:N or cuda:N; hip:0/hip:1 is both cards together");
  line.add_list("-ngl,--n-gpu-layers", gpu_layers, parse_gpu_layers,
                "Layers on the GPU: each a number, all or auto");
  line.add_list("-t,--threads", threads, parse_threads, "Numbers of CPU threads");
  line.add_list("--cpu_infer", threads, parse_cpu_infer, std::string(kCpuInferHelp));
  cache_types.add_to(line);
  line.add_list("--gpu-operands", gpu_operands, parse_gpu_operands, "Each of auto, f16 or int8");
  line.add("-c,--ctx-size", model.plan.context, IntWithin{0, kMaxContext}, "Context; by default just enough");
  line.add("-r,--repetitions", repeats, IntWithin{1}, "Repeats of each test (default 5)");
  line.add("--skew", skew,
           "Draw the token of rank r in proportion to 1/r^SKEW; text has about 1 (default 0)");
  line.add("--no-warmup", skip_warm_up, "Time the first run too");
  line.add("-o,--output", format, BenchReport::parse_format, "md, csv or json");
}

std::vector<BenchTest> BenchFlags::tests() const {
  std::vector<BenchTest> all;
  for (const int asked_micro_batch : micro_batches) {
    const int micro_batch = std::min(asked_micro_batch, model.plan.batch);
    for (const int stream_count : streams) {
      for (const int depth : depths) {
        for (const int tokens : prompt_tokens) all.push_back({tokens, 0, depth, stream_count, micro_batch});
        for (const int tokens : generated_tokens) {
          for (const int verified : verified_tokens)
            all.push_back({0, tokens, depth, stream_count, micro_batch, verified});
        }
      }
    }
  }
  std::erase_if(all, [](const BenchTest& test) { return test.tokens() == 0; });
  return all;
}

std::vector<DeviceOptions> BenchFlags::device_options() const {
  std::vector<DeviceOptions> all;
  for (const std::string& device : devices) {
    for (const std::optional<int>& layers : gpu_layers) {
      for (const int thread_count : threads) {
        for (const auto operands : gpu_operands) {
          all.push_back({device, layers, thread_count, model.device.gpu, model.device.hosting});
          all.back().gpu.prefill_operands = operands;
        }
      }
    }
  }
  return all;
}

int longest_of(const std::vector<BenchTest>& tests) {
  int longest = 0;
  for (const BenchTest& test : tests) longest = std::max(longest, test.positions());
  return longest;
}

// For one plan that holds every test, so that the model loads once for each device and cache.
ModelFlags sized_for(const std::vector<BenchTest>& tests, ModelFlags flags) {
  int rows = 0;
  for (const BenchTest& test : tests) {
    flags.plan.sequences = std::max(flags.plan.sequences, test.streams);
    flags.plan.scored_rows = std::max(flags.plan.scored_rows, test.streams * test.verified_tokens);
    rows = std::max(rows, test.micro_batch);
  }
  flags.plan.batch = std::max(flags.plan.batch, flags.plan.scored_rows);
  if (rows > 0) flags.plan.micro_batch = std::max(rows, flags.plan.scored_rows);
  flags.plan.context = flags.plan.context.value_or(longest_of(tests));
  return flags;
}

Plan plan_for_all(const std::vector<BenchTest>& tests, ModelFlags flags, const CacheOptions& cache,
                  Model& model, const Device& device) {
  const int longest = longest_of(tests);
  flags.plan.cache = cache;
  Plan plan = flags.plan_for(model, device);
  if (plan.context < longest) fail("the tests need a context of {}, not {}; drop -c", longest, plan.context);
  for (const BenchTest& test : tests) {
    if (plan.limits.states > 0 && test.verified_tokens > kMostTentativeRows + 1)
      fail("a step of a recurrent model verifies at most {} tokens; lower --verify", kMostTentativeRows + 1);
    if (const int rows = test.streams * test.verified_tokens; rows > plan.limits.outputs)
      fail("a step of {} tokens is more than the micro-batch of {}; use -ub {}", rows, plan.limits.rows,
           rows);
  }
  return plan;
}

}  // namespace

void bench_command(CommandLine& line) {
  BenchFlags flags;
  flags.add_to(line);
  line.parse();
  const std::vector<BenchTest> tests = flags.tests();
  if (tests.empty()) fail_usage("-p and -n are both 0, which leaves nothing to time");
  if (!(flags.skew >= 0 && flags.skew <= 10))
    fail_usage("a skew of {} is out of range; use 0 to 10", flags.skew);
  const std::vector<CacheOptions> caches = flags.cache_types.settings(flags.model.plan.cache);

  Model model = flags.model.open_model();
  check_generates(model.program(), "this benchmark");
  BenchReport report(flags.format, model, std::ranges::max(flags.verified_tokens) > 1);
  for (const DeviceOptions& options : flags.device_options()) {
    ModelFlags sized = sized_for(tests, flags.model);
    sized.device = options;
    sized.plan.cache = caches.front();
    const std::unique_ptr<Device> device = sized.open_device_for(model);
    // All are planned first, so that a refusal doesn't come after minutes of timing.
    std::vector<Plan> plans;
    plans.reserve(caches.size());
    for (const CacheOptions& cache : caches)
      plans.push_back(plan_for_all(tests, sized, cache, model, *device));
    BenchSetup setup{.device = device->info(),
                     .threads = options.threads > 0 ? options.threads : default_thread_count(),
                     .gpu_operands = name_of(options.gpu.prefill_operands),
                     .read_bandwidth = device->measure_read_bandwidth()};
    log_info("{} reads {:.1f} GB/s", describe(setup.device), setup.read_bandwidth / 1e9);

    for (const Plan& plan : plans) {
      setup.cache_types = plan.cache_types;
      setup.f16_window = plan.limits.exact_pages > 0;
      const PlacementSummary summary(model.program(), plan);
      setup.gpu_layers = summary.gpu_layers;
      setup.hosted_layers = static_cast<int>(summary.hosted_layers.size());
      setup.cached_share = summary.cached_share();
      setup.spans_devices = std::ranges::count_if(plan.devices, [](const Plan::DeviceShare& share) {
                              return share.footprint.total() > 0;
                            }) > 1;
      if (plan.hosts_experts()) log_info("{}", summary.describe_experts());
      model.set_cache_layers(plan.cache_layers);
      const std::unique_ptr<Backend> backend = load_backend(model.program(), *device, plan);
      BenchRunner runner(*backend, plan.limits, model.program().sample()->choices, flags.skew);
      for (BenchTest test : tests) {
        if (test.micro_batch == 0) test.micro_batch = std::min(plan.micro_batch, flags.model.plan.batch);
        report.add(setup, test, runner.measure(test, flags.repeats, !flags.skip_warm_up));
      }
      if (runner.saw_broken_logits())
        log_warning("some logits were NaN or infinite, so these timings are suspect");
    }
  }
  report.finish();
}

}  // namespace ruddle::cli
