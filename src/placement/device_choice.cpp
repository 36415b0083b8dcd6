#include "placement/device_choice.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <utility>

#include "backends/cpu/cpu_device.h"
#include "backends/reference/reference_device.h"
#include "base/ascii.h"
#include "base/error.h"
#include "base/log.h"
#include "base/strings.h"
#include "base/units.h"
#include "placement/device_group.h"
#include "placement/self_test.h"

namespace ruddle {
namespace {

std::string parse_one_id(std::string_view text) {
  std::string id = ascii_lowercase(text);
  if (id == "auto" || id == "cpu" || id == "reference") return id;
  if (id == "none") return "cpu";

  constexpr std::pair<std::string_view, std::string_view> kPrefixes[] = {
      {"hip:", "hip"}, {"cuda:", "cuda"}, {"rocm", "hip"}, {"cuda", "cuda"}};
  for (const auto& [prefix, driver] : kPrefixes) {
    if (id.starts_with(prefix) && is_digits(id.substr(prefix.size()))) {
      return fmt::format("{}:{}", driver, id.substr(prefix.size()));
    }
  }
  fail("unknown device '{}'; use auto, cpu, reference, hip:N or cuda:N", text);
}

void log_unused(const gpu::GpuSurvey& survey, const gpu::GpuCandidate* best,
                const std::vector<std::string>& used) {
  const bool has_discrete_card = best != nullptr && !best->integrated;
  for (const std::string& problem : survey.problems) log_warning("{}", problem);
  for (const std::string& problem : survey.minor_problems)
    log_line(has_discrete_card ? LogLevel::kDebug : LogLevel::kWarning, problem);
  for (const gpu::GpuCandidate& candidate : survey.candidates) {
    if (!candidate.usable) {
      log_warning("not using {}: {}", describe(candidate.info), candidate.reason);
    } else if (std::ranges::count(used, candidate.info.id) == 0) {
      log_info("not using {}: {}", describe(candidate.info), why_passed_over(candidate, *best));
    }
  }
}

// In the order of their ids, which is what -ts and rule files count in. A card that is known to compute
// wrongly would only stop the model from loading.
std::vector<std::string> discrete_cards(const gpu::GpuSurvey& survey, const gpu::GpuCandidate& best) {
  std::vector<std::string> ids;
  for (const gpu::GpuCandidate& card : survey.candidates) {
    if (&card == &best || (card.usable && !card.integrated && passed_self_test(card) != false))
      ids.push_back(card.info.id);
  }
  std::ranges::sort(ids, {}, [](const std::string& id) { return std::pair(id.size(), id); });
  return ids;
}

std::vector<std::string> best_device_ids(const gpu::GpuSurvey& survey, std::optional<int> gpu_layers,
                                         const std::function<bool(const std::string&)>& is_enough) {
  const gpu::GpuCandidate* best = best_gpu(survey);
  std::vector<std::string> ids;
  if (best != nullptr) ids = discrete_cards(survey, *best);
  if (ids.size() > 1 && is_enough(best->info.id)) ids = {best->info.id};
  log_unused(survey, best, ids);
  if (!ids.empty()) return ids;

  if (shows_a_gpu(survey)) {
    if (gpu_layers) fail("-ngl asks for a GPU, but none is usable; follow the remedy above, or drop -ngl");
    log_warning("no GPU is usable, so the model runs on the CPU");
  } else if (gpu_layers) {
    log_warning("-ngl asks for a GPU but none was found, so the model runs on the CPU");
  }
  return {"cpu"};
}

}  // namespace

const gpu::GpuCandidate* best_gpu(const gpu::GpuSurvey& survey) {
  const auto best = std::ranges::find(survey.candidates, true, &gpu::GpuCandidate::usable);
  return best == survey.candidates.end() ? nullptr : &*best;
}

bool shows_a_gpu(const gpu::GpuSurvey& survey) {
  return !survey.candidates.empty() || !survey.problems.empty() || !survey.minor_problems.empty();
}

std::string why_passed_over(const gpu::GpuCandidate& candidate, const gpu::GpuCandidate& best) {
  const char* advantage = "is as large and comes first";
  if (best.info.memory_bytes > candidate.info.memory_bytes) advantage = "has more memory";
  if (candidate.integrated && !best.integrated) advantage = "is a discrete card, and this one is integrated";
  return fmt::format("{} {}; --device {} picks it", best.info.id, advantage, candidate.info.id);
}

bool is_gpu_id(std::string_view id) { return id.find(':') != std::string_view::npos; }

std::string parse_device_id(std::string_view text) {
  const std::vector<std::string> items = split_at(",/", text);
  if (items.size() == 1) return parse_one_id(text);
  std::vector<std::string> gpus;
  for (const std::string& item : items) {
    std::string id = parse_one_id(item);
    if (id == "cpu") continue;  // It is always there beside GPUs.
    if (!is_gpu_id(id)) fail("{} can't be in a list of devices ({}); list hip:N and cuda:N", id, text);
    if (std::ranges::count(gpus, id) > 0) fail("{} comes twice in {}; name each GPU once", id, text);
    gpus.push_back(std::move(id));
  }
  return gpus.empty() ? "cpu" : fmt::format("{}", fmt::join(gpus, ","));
}

std::vector<std::string> choose_device_ids(const DeviceOptions& options,
                                           const std::function<gpu::GpuSurvey()>& survey,
                                           const std::function<bool(const std::string& id)>& is_enough) {
  const std::string id = parse_device_id(options.device);
  if (options.gpu_layers == 0) {
    if (is_gpu_id(id)) fail("-ngl 0 keeps the model off the GPU, but --device is {}; drop one of them", id);
    return {id == "auto" ? "cpu" : id};
  }
  if (options.main_gpu) {
    if (id != "auto") fail("--main-gpu and --device both choose the device; drop one of them");
    const gpu::GpuSurvey found = survey();
    for (const gpu::GpuCandidate& card : found.candidates) {
      if (card.info.id.ends_with(fmt::format(":{}", *options.main_gpu))) return {card.info.id};
    }
    // Scripts name GPU 0 whatever the machine has.
    if (options.main_gpu != 0) fail("there is no GPU {}; `ruddle doctor` lists them", *options.main_gpu);
  }
  return id == "auto" ? best_device_ids(survey(), options.gpu_layers, is_enough) : split_at(",", id);
}

std::unique_ptr<Device> open_device(const DeviceOptions& options,
                                    const std::function<bool(const Device&)>& is_enough) {
  const CpuOptions cpu = {.threads = options.threads};
  std::map<std::string, std::shared_ptr<Device>> opened;
  const auto group_of = [&](const std::vector<std::string>& ids) {
    std::vector<std::shared_ptr<Device>> gpus;
    for (const std::string& id : ids) {
      if (!opened.contains(id)) {
        opened[id] = gpu::open_gpu(id, options.gpu);
        if (options.self_test) self_test_at_first_use(*opened[id], gpu::survey_gpus().usable_card(id));
      }
      gpus.push_back(opened[id]);
    }
    return std::make_unique<DeviceGroup>(std::move(gpus), cpu, options.hosting);
  };
  const std::vector<std::string> ids =
      choose_device_ids(options, gpu::survey_gpus,
                        [&](const std::string& id) { return !is_enough || is_enough(*group_of({id})); });
  if (ids.front() == "reference") return open_reference_device();
  if (ids.front() == "cpu") return open_cpu_device(cpu);
  return group_of(ids);
}

std::vector<std::shared_ptr<Device>> assume_cards(std::string_view cards) {
  std::vector<std::shared_ptr<Device>> gpus;
  for (const std::string& card : split_at(",", cards)) {
    const size_t colon = card.rfind(':');
    if (colon == std::string::npos) fail("'{}' lacks a memory size; write it as gfx1100:24G", card);
    gpus.push_back(gpu::assumed_gpu(card.substr(0, colon), parse_bytes(card.substr(colon + 1)),
                                    static_cast<int>(gpus.size())));
  }
  return gpus;
}

std::string describe(const DeviceInfo& device) {
  return fmt::format("{} ({}, {})", device.id, device.name, device.target);
}

}  // namespace ruddle
