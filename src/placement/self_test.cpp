#include "placement/self_test.h"

#include <algorithm>
#include <sstream>
#include <string>
#include <vector>

#include "backends/gpu/kernel_images.h"
#include "backends/harness/harness.h"
#include "base/environment.h"
#include "base/error.h"
#include "base/file.h"
#include "base/log.h"
#include "base/ruddle_home.h"

namespace ruddle {
namespace {

// The file has this line, and then one for each card, the latest last: "passed " or "failed " and its key.
constexpr std::string_view kHeader = "ruddle self-tests, version 1";
constexpr size_t kMostRecords = 64;

Path records_path() { return ruddle_home() / "self-tests.txt"; }

// A card's id changes with the visibility variables, so it stands in only for a missing address.
std::string record_of(const gpu::GpuCandidate& card, bool passed) {
  return fmt::format("{} {} | {} | {} | {} | kernels {}", passed ? "passed" : "failed",
                     card.pci_address.empty() ? card.info.id : card.pci_address, card.info.name,
                     card.info.target, card.driver,
                     gpu::kernel_images_hash(*gpu::kernel_target_for(card.info.target)));
}

// A file that is missing, unreadable or of another version only costs a test.
std::vector<std::string> read_records() {
  std::istringstream lines;
  try {
    lines.str(read_file(records_path()));
  } catch (const Error&) {
    return {};
  }
  std::string line;
  if (!std::getline(lines, line) || line != kHeader) return {};
  std::vector<std::string> records;
  while (std::getline(lines, line)) records.push_back(line);
  return records;
}

bool is_switched_off() {
  const std::string setting = environment_variable("RUDDLE_SELF_TEST").value_or("on");
  if (setting != "on" && setting != "off") fail("RUDDLE_SELF_TEST is '{}'; use on or off", setting);
  return setting == "off";
}

}  // namespace

std::optional<bool> passed_self_test(const gpu::GpuCandidate& card) {
  const std::vector<std::string> records = read_records();
  for (const bool passed : {false, true}) {
    if (std::ranges::count(records, record_of(card, passed)) > 0) return passed;
  }
  return std::nullopt;
}

void record_self_test(const gpu::GpuCandidate& card, bool passed) {
  std::vector<std::string> records = read_records();
  for (const bool outcome : {false, true}) std::erase(records, record_of(card, outcome));
  records.push_back(record_of(card, passed));
  std::string text = fmt::format("{}\n", kHeader);
  for (size_t i = records.size() - std::min(records.size(), kMostRecords); i < records.size(); ++i)
    text += records[i] + '\n';
  try {
    std::filesystem::create_directories(records_path().parent_path());
    write_file(records_path(), text);
  } catch (const std::runtime_error& error) {
    log_debug("the self-test's result isn't kept: {}", error.what());
  }
}

void self_test_at_first_use(Device& device, const gpu::GpuCandidate& card) {
  if (is_switched_off() || passed_self_test(card).value_or(false)) return;
  log_info("testing {}, which hasn't yet passed with this driver and these kernels", card.info.id);
  for (const harness::Check& check : harness::list_checks(harness::Level::kQuick)) {
    const std::optional<std::string> failure = harness::run_check(check, device);
    if (!failure) continue;
    record_self_test(card, false);
    fail(
        "{0} ({1}, {2}) failed its self-test at '{3}' ({4}), so its answers can't be trusted; update the "
        "driver and "
        "undo any overclocking, or use --device cpu; `ruddle doctor --test --device {0}` writes a bug report",
        card.info.id, card.info.name, card.info.target, check.name, *failure);
  }
  record_self_test(card, true);
}

}  // namespace ruddle
