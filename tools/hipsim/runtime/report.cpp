#include "runtime/report.h"

#include <cstdio>
#include <fstream>
#include <nlohmann/json.hpp>

#include "runtime/runtime.h"

namespace ruddle::hipsim {
namespace {

using nlohmann::json;

constexpr int kReportVersion = 1;

void add(json& total, uint64_t amount) { total = (total.is_null() ? 0 : total.get<uint64_t>()) + amount; }

void add_by_width(json& totals, std::span<const uint64_t> bytes) {
  if (totals.is_null()) totals = json::object();
  for (size_t width = 0; width < bytes.size(); ++width) {
    if (bytes[width]) add(totals[std::to_string(width)], bytes[width]);
  }
}

// A kernel that was loaded several times, or on several cards, adds up in one entry.
void add_kernel(json& entry, const Kernel& kernel) {
  const KernelInfo& info = kernel.info();
  const Traffic& traffic = kernel.traffic;
  entry["name"] = info.name;
  entry["target"] = kernel.target().name;
  entry["wave_size"] = info.descriptor.wave_size();
  entry["vgprs"] = info.vgprs;
  add(entry["launches"], kernel.launches);
  add(entry["waves"], kernel.waves);
  for (const auto& [mnemonic, executions] : kernel.instruction_counts()) {
    add(entry["instructions"], executions);
    add(entry["by_class"][std::string(instruction_class(mnemonic))], executions);
    add(entry["by_mnemonic"][mnemonic], executions);
  }
  add_by_width(entry["bytes_loaded"], traffic.loaded);
  add_by_width(entry["bytes_stored"], traffic.stored);
  add(entry["scalar_bytes_loaded"], traffic.scalar_loaded);
  add(entry["distinct_bytes_read"], traffic.distinct_bytes_read);
  add(entry["lds_bank_conflicts"], traffic.lds_bank_conflicts);
  entry["most_loads_in_flight"] =
      std::max(entry.value("most_loads_in_flight", 0), traffic.most_loads_in_flight);
}

json describe(const Device& device) {
  json uploads = json::array();
  for (const Upload& upload : device.uploads) {
    uploads.push_back({{"bytes", upload.bytes}, {"pinned", upload.pinned}, {"count", upload.count}});
  }
  return {{"position", device.card.position},
          {"target", device.card.target},
          {"allocations", device.allocations},
          {"largest_allocation", device.largest_allocation},
          {"peak_bytes", device.peak_bytes},
          {"peak_spilled_bytes", device.peak_spilled_bytes},
          {"bytes_at_exit", device.used_bytes},
          {"streams", device.streams_created},
          {"error", static_cast<int>(device.lost)},
          {"calls", device.calls},
          {"uploads", uploads}};
}

json make_report(const Runtime& runtime) {
  json report = {{"version", kReportVersion},
                 {"peak_pinned_bytes", runtime.pinned.peak_bytes()},
                 {"devices", json::array()},
                 {"kernels", json::array()}};
  for (const Device& device : runtime.devices) report["devices"].push_back(describe(device));
  std::map<std::pair<std::string, std::string_view>, json> kernels;
  for (const auto& kernel : runtime.used_kernels)
    add_kernel(kernels[{kernel->info().name, kernel->target().name}], *kernel);
  for (const auto& [key, entry] : kernels) report["kernels"].push_back(entry);
  return report;
}

}  // namespace

void write_report(const Runtime& runtime) noexcept {
  if (runtime.report_path.empty()) return;
  try {
    std::ofstream file(runtime.report_path);
    file << make_report(runtime).dump(1) << '\n' << std::flush;
    if (!file) fail("check that its folder exists");
  } catch (const std::exception& error) {
    std::fprintf(stderr, "hipsim: can't write HIPSIM_REPORT %s: %s\n", runtime.report_path.c_str(),
                 error.what());
  }
}

}  // namespace ruddle::hipsim
