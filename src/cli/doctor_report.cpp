#include "cli/doctor_report.h"

#include <fmt/format.h>

#include <cstdio>
#include <nlohmann/json.hpp>

#include "backends/gpu/kernel_images.h"
#include "base/units.h"
#include "cli/json_output.h"

namespace ruddle::cli {
namespace {

using Json = nlohmann::ordered_json;

constexpr size_t kMostFailuresShown = 20;

void print_section(std::string_view title, const std::vector<std::string>& lines) {
  fmt::print("\n{}\n", title);
  for (const std::string& line : lines) fmt::print("  {}\n", line);
  if (lines.empty()) fmt::print("  none\n");
}

std::string self_test_state(const DoctorReport::DeviceEntry& device) {
  if (!device.passed_self_test) return "not run";
  return *device.passed_self_test ? "passed" : "failed";
}

void add_device_lines(const DoctorReport::DeviceEntry& device, std::vector<std::string>& lines) {
  const DeviceInfo& info = device.info;
  const auto add = [&](std::string_view label, const std::string& text) {
    lines.push_back(fmt::format("{:<8}{}", label, text));
  };
  add(info.id, fmt::format("{} ({}), {}{}", info.name, info.target, format_bytes(info.memory_bytes),
                           device.info.shares_host_memory ? " shared with the CPU" : ""));
  if (info.kind == DeviceInfo::Kind::kGpu) {
    add("", fmt::format("{}{}; {}; self-test {}", device.integrated ? "integrated" : "discrete",
                        device.pci_address.empty() ? "" : " at " + device.pci_address, device.driver,
                        self_test_state(device)));
  }
  const char* state = device.usable ? "not selected" : "unusable";
  add("", fmt::format("{}: {}", device.selected && device.usable ? "selected" : state, device.reason));
}

Json json_of(const DoctorReport::DeviceEntry& device) {
  Json json = {{"id", device.info.id},         {"name", device.info.name},
               {"target", device.info.target}, {"memory_bytes", device.info.memory_bytes},
               {"usable", device.usable},      {"selected", device.selected},
               {"reason", device.reason}};
  if (device.info.kind == DeviceInfo::Kind::kGpu) {
    json["integrated"] = device.integrated;
    json["shares_host_memory"] = device.info.shares_host_memory;
    json["pci_address"] = device.pci_address;
    json["driver"] = device.driver;
    json["self_test"] = self_test_state(device);
  }
  return json;
}

Json json_of(const DoctorReport::Test& test) {
  return {{"device", test.device},
          {"level", test.level},
          {"checks", test.checks},
          {"passed", test.passed},
          {"failures", test.failures},
          {"bandwidth_gb_per_s", test.bytes_per_second ? Json(*test.bytes_per_second / 1e9) : Json()}};
}

}  // namespace

void print_findings(const DoctorReport& report) {
  fmt::print("Ruddle {} (kernels {}) on {}\n", RUDDLE_VERSION, gpu::kernel_source_hash(), report.system);
  fmt::print("Built for {}\n",
             report.targets.empty() ? "no GPU" : fmt::format("{}", fmt::join(report.targets, " ")));
  std::vector<std::string> devices, runtimes;
  for (const auto& device : report.devices) add_device_lines(device, devices);
  for (const auto& [path, outcome, used] : report.runtimes)
    runtimes.push_back(fmt::format("{}: {}{}", path, outcome, used ? " (used)" : ""));
  print_section("Devices", devices);
  print_section("HIP runtimes tried", runtimes);
  print_section("Variables in effect", report.variables);
  print_section("Problems", report.problems);
  std::fflush(stdout);
}

void print_test(const DoctorReport::Test& test) {
  std::vector<std::string> lines;
  for (const std::string& failure : test.failures) {
    if (lines.size() < kMostFailuresShown) lines.push_back("FAILED " + failure);
  }
  if (lines.size() < test.failures.size())
    lines.push_back(fmt::format("and {} more, which --json lists", test.failures.size() - lines.size()));
  lines.push_back(fmt::format("{} of {} checks passed", test.passed, test.checks));
  if (test.bytes_per_second)
    lines.push_back(fmt::format("read bandwidth {:.1f} GB/s", *test.bytes_per_second / 1e9));
  print_section(fmt::format("Test of {} ({})", test.device, test.level), lines);
}

void print_json(const DoctorReport& report) {
  Json json = {{"version", RUDDLE_VERSION},     {"kernel_source", gpu::kernel_source_hash()},
               {"system", report.system},       {"targets", report.targets},
               {"devices", Json::array()},      {"runtimes", Json::array()},
               {"variables", report.variables}, {"problems", report.problems}};
  for (const auto& device : report.devices) json["devices"].push_back(json_of(device));
  for (const auto& [path, outcome, used] : report.runtimes)
    json["runtimes"].push_back({{"path", path}, {"outcome", outcome}, {"used", used}});
  if (report.test) json["test"] = json_of(*report.test);
  print_indented(json);
}

}  // namespace ruddle::cli
