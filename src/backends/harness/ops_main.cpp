// ruddle-ops: checks or times every op on one device.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdio>
#include <map>

#include "backends/cpu/cpu_device.h"
#include "backends/gpu/gpu_devices.h"
#include "backends/gpu/tuning.h"
#include "backends/harness/harness.h"
#include "backends/harness/timing.h"
#include "backends/reference/reference_device.h"
#include "base/error.h"

namespace ruddle::harness {
namespace {

struct Options {
  std::string device = "cpu";
  std::string filter;
  std::string product;
  Level level = Level::kStandard;
  bool time = false;
  bool once = false;
  bool list = false;
  bool verbose = false;
  CpuOptions cpu;
  gpu::GpuOptions gpu;
};

template <class Value>
void add_choice(CLI::App& app, const std::string& flag, Value& value,
                const std::map<std::string, Value>& choices, const std::string& help) {
  app.add_option_function<std::string>(
         flag, [&value, choices](const std::string& word) { value = choices.at(word); }, help)
      ->check(CLI::IsMember(choices));
}

void declare_flags(CLI::App& app, Options& options) {
  using Operands = gpu::GpuOptions::Operands;
  app.add_option("--device", options.device, "cpu (default), reference, hip:N or cuda:N");
  app.add_option("--filter", options.filter, "Only the cases whose names contain all of these words");
  add_choice(app, "--level", options.level,
             {{"quick", Level::kQuick}, {"standard", Level::kStandard}, {"full", Level::kFull}},
             "How much to check; standard by default");
  app.add_flag("--time", options.time, "Time the ops at real models' shapes instead of checking them");
  app.add_flag("--once", options.once,
               "Run each projection and cache of --time once, and print the bytes it needs");
  app.add_flag("--list", options.list, "Print the cases' names and run nothing");
  app.add_flag("-v,--verbose", options.verbose, "Name each check before it runs");
  app.add_option("-t,--threads", options.cpu.threads, "Threads of the cpu device");
  add_choice(app, "--operands", options.gpu.prefill_operands,
             {{"f16", Operands::kF16}, {"int8", Operands::kInt8}}, "A GPU's operands in prefill");
  app.add_option("--product", options.product, "A choice of `ruddle tune`, to take wherever it can serve");
  app.add_flag("!--no-record", options.gpu.record_steps, "Launch a GPU's kernels one by one");
}

std::unique_ptr<Device> open_device(const Options& options) {
  if (options.device == "reference") return open_reference_device();
  if (options.device == "cpu") return open_cpu_device(options.cpu);
  if (options.product.empty()) return gpu::open_gpu(options.device, options.gpu);
  const gpu::Family& family = gpu::family_of(gpu::survey_gpus().usable_card(options.device));
  const std::optional<gpu::Product> product = gpu::find_product(family, options.product);
  if (!product) fail("{} has no product {}; `ruddle tune` lists them", family.name, options.product);
  gpu::Tuning tuning = gpu::default_tuning(family);
  tuning.use_wherever_possible(*product);
  return gpu::open_gpu(options.device, {.record_steps = options.gpu.record_steps, .tuning = &tuning});
}

// Flushed, so that a crash in a kernel shows where it happened.
void print_line(const std::string& line) {
  fmt::print("{}\n", line);
  std::fflush(stdout);
}

bool run_cases(const std::vector<Check>& checks, Device& device, const Options& options) {
  size_t passed = 0;
  for (const Check& check : checks) {
    if (options.verbose) print_line(check.name);
    if (const auto failure = run_check(check, device)) {
      print_line(fmt::format("FAILED {}: {}", check.name, *failure));
    } else {
      ++passed;
    }
  }
  print_line(fmt::format("{} of {} checks passed", passed, checks.size()));
  return passed == checks.size();
}

bool run_cases(const std::vector<Timing>& timings, Device& device, const Options& options) {
  if (options.once) {
    for (const Timing& timing : timings)
      print_line(fmt::format("{:<33} {:>12.0f}", timing.name, timing.measure(device).bytes));
    return true;
  }
  size_t width = 34;
  for (const Timing& timing : timings) width = std::max(width, timing.name.size());
  print_line(fmt::format("{:<{}}{:>12}{:>10}{:>10}", "op", width, "us", "GB/s", "TFLOP/s"));
  for (const Timing& timing : timings) {
    const auto [seconds, bytes, operations] = timing.measure(device);
    print_line(fmt::format("{:<{}}{:>12.1f}{:>10.1f}{:>10.3f}", timing.name, width, seconds * 1e6,
                           bytes / seconds / 1e9, operations / seconds / 1e12));
  }
  return true;
}

template <class Case>
bool list_or_run(const std::vector<Case>& cases, const Options& options) {
  if (cases.empty()) fail("no case matches '{}'; see them all with --list", options.filter);
  if (options.list) {
    for (const Case& entry : cases) print_line(entry.name);
    return true;
  }
  const std::unique_ptr<Device> device = open_device(options);
  print_line(fmt::format("{}: {} ({})", device->info().id, device->info().name, device->info().target));
  return run_cases(cases, *device, options);
}

int run(int argc, char** argv) {
  CLI::App app("Checks every op on a device against the reference backend, or times it.", "ruddle-ops");
  Options options;
  declare_flags(app, options);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  if (options.once) return list_or_run(list_single_runs(options.filter), options) ? 0 : 1;
  const bool passed = options.time ? list_or_run(list_timings(options.filter), options)
                                   : list_or_run(list_checks(options.level, options.filter), options);
  return passed ? 0 : 1;
}

}  // namespace
}  // namespace ruddle::harness

int main(int argc, char** argv) {
  try {
    return ruddle::harness::run(argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
}
