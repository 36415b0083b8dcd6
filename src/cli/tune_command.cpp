#include <fmt/format.h>

#include <algorithm>

#include "backends/gpu/tuning_file.h"
#include "base/log.h"
#include "cli/commands.h"
#include "placement/device_choice.h"
#include "placement/tuner.h"

namespace ruddle::cli {
namespace {

constexpr int kWidthStep = 256;

std::vector<int> all_step_sizes() {
  std::vector<int> sizes = {1};
  sizes.insert(sizes.end(), gpu::kStepSizes.begin(), gpu::kStepSizes.end());
  return sizes;
}

int parse_step_size(std::string_view text) {
  const int tokens = IntWithin{1}(text);
  const std::vector<int> sizes = all_step_sizes();
  if (std::ranges::count(sizes, tokens) == 0) fail("{} is not one of {}", tokens, fmt::join(sizes, ", "));
  return tokens;
}

std::string parse_one_gpu(std::string_view text) {
  std::string id = parse_device_id(text);
  if (id != "auto" && (!is_gpu_id(id) || id.find(',') != std::string::npos))
    fail("tune works on one GPU at a time; use auto, hip:N or cuda:N");
  return id;
}

std::string microseconds(double seconds, bool chosen) {
  return fmt::format("{:.0f}{}", seconds * 1e6, chosen ? "*" : "");
}

void print_trials(const TuningTrials& trials, const gpu::Family& family, const gpu::Tuning& winners) {
  fmt::print("Microseconds for one layer's matrices. * marks the choice.\n");
  if (!trials.one_token_seconds.empty()) fmt::print("\n| Blocks on a unit | 1 token |\n|---|---|\n");
  for (const auto& [blocks, seconds] : trials.one_token_seconds)
    fmt::print("| {} | {} |\n", blocks, microseconds(seconds, blocks == winners.matvec_blocks));

  std::string heading = "\n| Tokens |", rule = "\n|---|", rows;
  for (const TuningTrials::Trial& trial : trials.products) {
    heading += fmt::format(" {} |", gpu::name_of(family, trial.product));
    rule += "---|";
  }
  for (const int tokens : gpu::kStepSizes) {
    std::string cells;
    bool was_timed = false;
    for (const auto& [product, failure, seconds] : trials.products) {
      const bool has_time = seconds.contains(tokens), chosen = product == winners.product_for(tokens);
      cells += fmt::format(" {} |", has_time  ? microseconds(seconds.at(tokens), chosen)
                                    : failure ? "wrong"
                                              : "");
      was_timed |= has_time;
    }
    if (was_timed) rows += fmt::format("\n| {} |{}", tokens, cells);
  }
  if (!rows.empty()) fmt::print("{}{}{}\n", heading, rule, rows);
}

}  // namespace

void tune_command(CommandLine& line) {
  std::string wanted = "auto";
  std::vector<int> step_sizes = all_step_sizes();
  int width = 4096;
  bool reset = false;
  line.add("-dev,--device", wanted, parse_one_gpu, "The GPU: auto, hip:N or cuda:N");
  line.add_list("--tokens", step_sizes, parse_step_size, "The sizes of step to time; by default all");
  line.add("--width", width, IntWithin{kWidthStep, 16384}, "The width of the timed layers (default 4096)");
  line.add("--reset", reset, "Forget this card's tuning, and time nothing");
  line.parse();
  if (width % kWidthStep != 0)
    fail_usage("--width is {}; use a multiple of {}, such as {}", width, kWidthStep,
               round_up(width, kWidthStep));

  const gpu::GpuSurvey survey = gpu::survey_gpus();
  const gpu::GpuCandidate* card = wanted == "auto" ? best_gpu(survey) : &survey.usable_card(wanted);
  if (card == nullptr) fail("there is no usable GPU to tune; `ruddle doctor` says why");
  const Path path = gpu::tuning_path(*card);
  if (reset) {
    std::filesystem::remove(path);
    log_info("{} follows the built-in choices", describe(card->info));
    return;
  }

  log_info("tuning {}; other programs should leave it idle", describe(card->info));
  const gpu::Family& family = gpu::family_of(*card);
  const TuningTrials trials = try_products(*card, step_sizes, width);
  for (const auto& [product, failure, seconds] : trials.products) {
    if (!failure) continue;
    log_warning("{} failed at {}; `ruddle doctor --test --device {}` writes a bug report",
                gpu::name_of(family, product), *failure, card->info.id);
  }
  const gpu::Tuning winners =
      pick_winners(trials, gpu::read_tuning(*card).value_or(gpu::default_tuning(family)));
  print_trials(trials, family, winners);
  gpu::write_tuning(*card, winners);
  log_info("saved in {}", path.string());
}

}  // namespace ruddle::cli
