// What `ruddle doctor` found, and its two printed forms.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "backends/gpu/gpu_devices.h"

namespace ruddle::cli {

struct DoctorReport {
  struct DeviceEntry : gpu::GpuCandidate {
    bool selected = false;
    std::optional<bool> passed_self_test;
  };

  struct Test {
    std::string device;
    std::string level;
    int checks = 0;
    int passed = 0;
    std::vector<std::string> failures;
    std::optional<double> bytes_per_second;
  };

  std::string system;
  std::vector<std::string> targets;
  std::vector<std::string> variables;  // "NAME=value"
  std::vector<gpu::RuntimeAttempt> runtimes;
  std::vector<DeviceEntry> devices;  // The GPUs, the best first, and then the CPU.
  std::vector<std::string> problems;
  std::optional<Test> test;
};

// Everything but the test, so that it is on the screen even if the test hangs the card.
void print_findings(const DoctorReport& report);
void print_test(const DoctorReport::Test& test);
void print_json(const DoctorReport& report);

}  // namespace ruddle::cli
