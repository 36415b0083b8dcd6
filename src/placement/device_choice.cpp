#include "placement/device_choice.h"

#include <algorithm>
#include <cctype>
#include <utility>

#include "backends/cpu/cpu_device.h"
#include "backends/reference/reference_device.h"
#include "base/error.h"
#include "base/log.h"
#include "base/units.h"
#include "placement/self_test.h"

namespace ruddle {
namespace {

bool is_number(std::string_view text) {
  return !text.empty() && text.find_first_not_of("0123456789") == std::string_view::npos;
}

void log_unused(const gpu::GpuSurvey& survey, const gpu::GpuCandidate* best) {
  const bool has_discrete_card = best != nullptr && !best->integrated;
  for (const std::string& problem : survey.problems) log_warning("{}", problem);
  for (const std::string& problem : survey.minor_problems)
    log_line(has_discrete_card ? LogLevel::kDebug : LogLevel::kWarning, problem);
  for (const gpu::GpuCandidate& candidate : survey.candidates) {
    if (!candidate.usable) {
      log_warning("not using {}: {}", describe(candidate.info), candidate.reason);
    } else if (&candidate != best) {
      log_info("not using {}: {}", describe(candidate.info), why_passed_over(candidate, *best));
    }
  }
}

std::string best_device_id(const gpu::GpuSurvey& survey, std::optional<int> gpu_layers) {
  const gpu::GpuCandidate* best = best_gpu(survey);
  log_unused(survey, best);
  if (best != nullptr) return best->info.id;

  if (shows_a_gpu(survey)) {
    if (gpu_layers) fail("-ngl asks for a GPU, but none is usable; follow the remedy above, or drop -ngl");
    log_warning("no GPU is usable, so the model runs on the CPU");
  } else if (gpu_layers) {
    log_warning("-ngl asks for a GPU but none was found, so the model runs on the CPU");
  }
  return "cpu";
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
  std::string id;
  for (const unsigned char letter : text) id += static_cast<char>(std::tolower(letter));
  if (id == "auto" || id == "cpu" || id == "reference") return id;
  if (id == "none") return "cpu";
  if (id.find(',') != std::string::npos)
    fail("a model can't be split over several devices ({}); name one", text);

  constexpr std::pair<std::string_view, std::string_view> kPrefixes[] = {
      {"hip:", "hip"}, {"cuda:", "cuda"}, {"rocm", "hip"}, {"cuda", "cuda"}};
  for (const auto& [prefix, driver] : kPrefixes) {
    if (id.starts_with(prefix) && is_number(id.substr(prefix.size()))) {
      return fmt::format("{}:{}", driver, id.substr(prefix.size()));
    }
  }
  fail("unknown device '{}'; use auto, cpu, reference, hip:N or cuda:N", text);
}

void check_gpu_layers(std::optional<int> gpu_layers, int model_layers) {
  if (gpu_layers && *gpu_layers > 0 && *gpu_layers < model_layers) {
    fail(
        "-ngl {} would split the model's {} layers between GPU and CPU, which isn't supported; use -ngl 0 or "
        "{}",
        *gpu_layers, model_layers, model_layers);
  }
}

std::string choose_device_id(const DeviceOptions& options, int model_layers,
                             const std::function<gpu::GpuSurvey()>& survey) {
  std::string id = parse_device_id(options.device);
  if (options.gpu_layers == 0) {
    if (is_gpu_id(id)) fail("-ngl 0 keeps the model off the GPU, but --device is {}; drop one of them", id);
    return id == "auto" ? "cpu" : id;
  }
  check_gpu_layers(options.gpu_layers, model_layers);
  return id == "auto" ? best_device_id(survey(), options.gpu_layers) : id;
}

std::unique_ptr<Device> open_device(const DeviceOptions& options, int model_layers) {
  const std::string id = choose_device_id(options, model_layers, gpu::survey_gpus);
  if (id == "reference") return open_reference_device();
  if (id == "cpu") return open_cpu_device({.threads = options.threads});
  std::unique_ptr<Device> device = gpu::open_gpu(id, options.gpu);
  if (options.self_test) self_test_at_first_use(*device, gpu::survey_gpus().usable_card(id));
  return device;
}

std::unique_ptr<Device> assume_device(std::string_view card) {
  if (card.find(',') != std::string_view::npos) {
    fail("a model can't be split over several cards ({}); name one", card);
  }
  const size_t colon = card.rfind(':');
  if (colon == std::string_view::npos) fail("'{}' lacks a memory size; write it as gfx1100:24G", card);
  return gpu::assumed_gpu(card.substr(0, colon), parse_bytes(card.substr(colon + 1)));
}

std::string describe(const DeviceInfo& device) {
  return fmt::format("{} ({}, {})", device.id, device.name, device.target);
}

}  // namespace ruddle
