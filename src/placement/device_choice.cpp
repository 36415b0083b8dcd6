#include "placement/device_choice.h"

#include <algorithm>
#include <cctype>
#include <utility>

#include "backends/cpu/cpu_device.h"
#include "backends/reference/reference_device.h"
#include "base/error.h"
#include "base/log.h"
#include "base/units.h"

namespace ruddle {
namespace {

bool is_gpu_id(std::string_view id) { return id.find(':') != std::string_view::npos; }

bool is_number(std::string_view text) {
  return !text.empty() && text.find_first_not_of("0123456789") == std::string_view::npos;
}

std::string best_device_id(const gpu::GpuSurvey& survey, bool gpu_was_asked_for) {
  const auto best = std::ranges::find(survey.candidates, true, &gpu::GpuCandidate::usable);
  for (const std::string& problem : survey.problems) log_warning("{}", problem);
  for (const gpu::GpuCandidate& candidate : survey.candidates) {
    if (!candidate.usable) {
      log_warning("not using {}: {}", describe(candidate.info), candidate.reason);
    } else if (&candidate != &*best) {
      log_info("not using {}: {} ranks higher; --device {} picks it", describe(candidate.info), best->info.id,
               candidate.info.id);
    }
  }
  if (best != survey.candidates.end()) return best->info.id;

  if (!survey.problems.empty() || !survey.candidates.empty()) {
    log_warning("no GPU is usable, so the model runs on the CPU");
  } else if (gpu_was_asked_for) {
    log_warning("-ngl asks for a GPU but none was found, so the model runs on the CPU");
  }
  return "cpu";
}

}  // namespace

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
  return id == "auto" ? best_device_id(survey(), options.gpu_layers.has_value()) : id;
}

std::unique_ptr<Device> open_device(const DeviceOptions& options, int model_layers) {
  const std::string id = choose_device_id(options, model_layers, gpu::survey_gpus);
  if (is_gpu_id(id)) return gpu::open_gpu(id, options.gpu);
  return id == "reference" ? open_reference_device() : open_cpu_device({.threads = options.threads});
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
