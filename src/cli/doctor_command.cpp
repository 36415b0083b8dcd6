#include <algorithm>

#include "backends/cpu/cpu_device.h"
#include "backends/gpu/drivers/hip_variables.h"
#include "backends/gpu/drivers/radeon_system.h"
#include "backends/harness/harness.h"
#include "base/log.h"
#include "cli/commands.h"
#include "cli/doctor_report.h"
#include "placement/device_choice.h"
#include "placement/self_test.h"

namespace ruddle::cli {
namespace {

using DeviceEntry = DoctorReport::DeviceEntry;

harness::Level level_named(std::string_view name) {
  if (name == "quick") return harness::Level::kQuick;
  if (name == "standard") return harness::Level::kStandard;
  if (name == "full") return harness::Level::kFull;
  fail("'{}' is not quick, standard or full", name);
}

std::string parse_level(std::string_view text) {
  level_named(text);
  return std::string(text);
}

std::string parse_real_device(std::string_view text) {
  std::string id = parse_device_id(text);
  if (id == "reference")
    fail("reference is what the others are tested against; use auto, cpu, hip:N or cuda:N");
  if (id.find(',') != std::string::npos) fail("doctor examines one device at a time; name one of {}", id);
  return id;
}

std::string why_best(const gpu::GpuSurvey& survey, const gpu::GpuCandidate& best) {
  if (std::ranges::count(survey.candidates, true, &gpu::GpuCandidate::usable) == 1)
    return "the only usable GPU";
  return best.integrated ? "the largest usable GPU" : "the largest usable discrete card";
}

// `wanted` is the value of --device.
DeviceEntry examine_card(const gpu::GpuCandidate& card, const gpu::GpuSurvey& survey,
                         const std::string& wanted) {
  DeviceEntry entry = {card};
  if (!card.usable) return entry;
  const gpu::GpuCandidate& best = *best_gpu(survey);
  entry.selected = wanted == "auto" ? &card == &best : card.info.id == wanted;
  entry.passed_self_test = passed_self_test(card);
  if (entry.passed_self_test == false) {
    entry.usable = false;
    entry.reason = fmt::format(
        "it failed its last self-test; update the driver and undo any overclocking, then run "
        "`ruddle doctor --test --device {}`",
        card.info.id);
  } else if (wanted != "auto") {
    entry.reason = fmt::format("--device names {}; it {}", wanted, card.reason);
  } else {
    entry.reason = entry.selected ? fmt::format("{}; it {}", why_best(survey, best), card.reason)
                                  : why_passed_over(card, best);
  }
  return entry;
}

DeviceEntry examine_cpu(const gpu::GpuSurvey& survey, const std::string& wanted) {
  DeviceEntry entry = {{.info = open_cpu_device({.threads = 1})->info(), .usable = true}};
  entry.selected = wanted == "cpu" || (wanted == "auto" && best_gpu(survey) == nullptr);
  if (wanted != "auto") {
    entry.reason = "--device names " + wanted;
  } else if (entry.selected) {
    entry.reason = shows_a_gpu(survey) ? "no GPU is usable" : "no GPU was found";
  } else {
    entry.reason = "a GPU comes first; --device cpu picks it";
  }
  return entry;
}

DoctorReport examine(const gpu::GpuSurvey& survey, const std::string& wanted) {
  const gpu::RadeonSystem system = gpu::read_radeon_system();
  DoctorReport report = {.system = fmt::format("{}, {}", system.distribution.name, system.kernel),
                         .targets = gpu::built_targets(),
                         .variables = gpu::all_hip_variables(),
                         .runtimes = survey.runtimes,
                         .problems = survey.problems};
  report.problems.insert(report.problems.end(), survey.minor_problems.begin(), survey.minor_problems.end());
  for (const gpu::GpuCandidate& card : survey.candidates) {
    const DeviceEntry& entry = report.devices.emplace_back(examine_card(card, survey, wanted));
    if (!entry.usable) report.problems.push_back(fmt::format("{}: {}", describe(entry.info), entry.reason));
  }
  report.devices.push_back(examine_cpu(survey, wanted));
  return report;
}

// A card that won't even open is a result to report like any other.
DoctorReport::Test run_test(const std::string& id, const std::string& level) {
  const std::vector<harness::Check> checks = harness::list_checks(level_named(level));
  DoctorReport::Test test = {.device = id, .level = level, .checks = static_cast<int>(checks.size())};
  log_info("running {} checks on {}", checks.size(), id);
  try {
    const std::unique_ptr<Device> device = is_gpu_id(id) ? gpu::open_gpu(id) : open_cpu_device();
    for (const harness::Check& check : checks) {
      log_debug("{}", check.name);
      if (const auto failure = harness::run_check(check, *device)) {
        test.failures.push_back(fmt::format("{}: {}", check.name, *failure));
      } else {
        ++test.passed;
      }
    }
    test.bytes_per_second = device->measure_read_bandwidth();
  } catch (const Error& error) {
    test.failures.emplace_back(error.what());
  }
  return test;
}

}  // namespace

void doctor_command(CommandLine& line) {
  std::string wanted = "auto";
  std::optional<std::string> level;
  bool as_json = false, with_test = false;
  line.add("-dev,--device", wanted, parse_real_device, "The device to select: auto, cpu, hip:N or cuda:N");
  line.add("--test", with_test, "Check every op on the selected device, and measure its bandwidth");
  line.add("--level", level, parse_level, "How much --test checks: quick, standard (the default) or full");
  line.add("--json", as_json, "Print JSON");
  line.parse();
  if (level && !with_test) fail_usage("--level sets how much --test checks; add --test");

  const gpu::GpuSurvey survey = gpu::survey_gpus();
  DoctorReport report = examine(survey, wanted);
  if (!as_json) print_findings(report);
  const auto selected = std::ranges::find(report.devices, true, &DeviceEntry::selected);
  if (with_test && selected != report.devices.end()) {
    report.test = run_test(selected->info.id, level.value_or("standard"));
    if (is_gpu_id(selected->info.id)) record_self_test(*selected, report.test->failures.empty());
    if (!as_json) print_test(*report.test);
  }
  if (as_json) print_json(report);

  if (is_gpu_id(wanted)) survey.usable_card(wanted);  // Fails with the reason.
  if (report.test && !report.test->failures.empty())
    fail("{} failed the test; please paste the report into a bug", report.test->device);
}

}  // namespace ruddle::cli
