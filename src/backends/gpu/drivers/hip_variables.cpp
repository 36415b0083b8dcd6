#include "backends/gpu/drivers/hip_variables.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <sstream>

#include "backends/gpu/drivers/radeon_system.h"
#include "backends/gpu/kernels/targets.h"
#include "base/environment.h"

namespace ruddle::gpu {
namespace {

constexpr const char* kQueues = "GPU_MAX_HW_QUEUES";
constexpr int kMostTopologyNodes = 128;

// The form for one card ends in its node of the KFD topology, where the CPUs come first.
std::vector<std::string> override_names() {
  std::vector<std::string> names = {"HSA_OVERRIDE_GFX_VERSION"};
  for (int node = 0; node < kMostTopologyNodes; ++node) names.push_back(fmt::format("{}_{}", names[0], node));
  return names;
}

std::vector<std::string> settings_of(const std::vector<std::string>& names) {
  std::vector<std::string> settings;
  for (const std::string& name : names) {
    if (const auto value = exact_environment_variable(name.c_str())) settings.push_back(name + "=" + *value);
  }
  return settings;
}

// "gfx1030" for "NAME=10.3.0".
std::optional<std::string> target_named_by(const std::string& setting) {
  std::istringstream text(setting.substr(setting.find('=') + 1));
  unsigned major = 0, minor = 0, stepping = 0;
  char first_dot = 0, second_dot = 0;
  text >> major >> first_dot >> minor >> second_dot >> stepping;
  if (text.fail() || !text.eof() || first_dot != '.' || second_dot != '.') return std::nullopt;
  return amd_target(major, minor, stepping);
}

// A target ends in one digit each for its minor version and stepping. RDNA 1 and 2 share a major version.
std::string_view generation_of(std::string_view target) {
  return target.substr(0, target.size() - (target.starts_with("gfx10") ? 1 : 2));
}

bool runs_same_code(const std::string& one, const std::string& other) {
  const Family* first = family_of(one.c_str());
  const Family* second = family_of(other.c_str());
  return generation_of(one) == generation_of(other) && (!first || !second || first == second);
}

}  // namespace

void prepare_hip_variables() {
  if (is_guest) return;
  // The runtime refuses to start on an empty override, which is how people switch one off.
  for (const std::string& name : override_names()) {
    if (exact_environment_variable(name.c_str()) == "") unset_environment_variable(name.c_str());
  }
  // Ruddle uses one queue a card, and with several RDNA 4 is reported to stay at full power when idle.
  if (!environment_variable(kQueues)) set_environment_variable(kQueues, "1");
}

std::vector<std::string> all_hip_variables() {
  std::vector<std::string> names = {
      "RUDDLE_HIP_LIBRARY",  "RUDDLE_SYSTEM_ROOT",   "ROCM_PATH", "ROCR_VISIBLE_DEVICES",
      "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", kQueues};
  std::ranges::move(override_names(), std::back_inserter(names));
  return settings_of(names);
}

std::vector<std::string> visibility_variables() {
  const bool has_own = exact_environment_variable("HIP_VISIBLE_DEVICES").has_value();
  return settings_of({"ROCR_VISIBLE_DEVICES", has_own ? "HIP_VISIBLE_DEVICES" : "CUDA_VISIBLE_DEVICES"});
}

std::vector<std::string> override_variables() { return settings_of(override_names()); }

std::vector<std::string> malformed_override_variables() {
  std::vector<std::string> settings = override_variables();
  std::erase_if(settings, [](const std::string& setting) { return target_named_by(setting).has_value(); });
  return settings;
}

void unset_override_variables() {
  for (const std::string& name : override_names()) unset_environment_variable(name.c_str());
}

std::string override_obstacle(std::string_view own_target, std::string_view reported_target) {
  std::vector<std::string> causes = override_variables();
  std::erase_if(causes,
                [&](const std::string& setting) { return target_named_by(setting) != reported_target; });
  if (causes.empty() || runs_same_code(std::string(own_target), std::string(reported_target))) return "";
  return fmt::format(
      "{} makes this {} pose as a {}, whose code it can't run; unset it, as Ruddle needs no override",
      fmt::join(causes, " or "), own_target, reported_target);
}

}  // namespace ruddle::gpu
