#include "placement/tuner.h"

#include <algorithm>
#include <array>

#include "backends/gpu/kernels/layouts.h"
#include "backends/harness/harness.h"
#include "backends/harness/timed_layers.h"
#include "base/error.h"
#include "base/log.h"

namespace ruddle {
namespace {

using gpu::Product;
using Trial = TuningTrials::Trial;

// Less than this is noise.
constexpr double kLeastGain = 1.02;

// Nearly a full block of tokens, or a full batch and part of another.
int rows_to_check(const gpu::Family& family, Product product) {
  if (product.kernel != Product::Kernel::kGemm) return gpu::kMostMatvecTokens - 1;
  return family.shapes[product.shape].token_tiles * gpu::kTileSize - 3;
}

std::optional<std::string> first_failure(Device& device, int rows) {
  for (const harness::Check& check : harness::list_product_checks(rows)) {
    if (const auto failure = harness::run_check(check, device))
      return fmt::format("{}: {}", check.name, *failure);
  }
  return std::nullopt;
}

// `current` keeps its place unless it has no time or another is clearly faster.
int fastest(const std::map<int, double>& seconds, int current) {
  const auto best = std::ranges::min_element(seconds, {}, [](const auto& entry) { return entry.second; });
  const auto own = seconds.find(current);
  return own != seconds.end() && own->second <= best->second * kLeastGain ? current : best->first;
}

}  // namespace

TuningTrials try_products(const gpu::GpuCandidate& card, const std::vector<int>& step_sizes, int width) {
  const gpu::Family& family = gpu::family_of(card);
  harness::TimedLayers layers(width);
  TuningTrials trials;
  // Matvec leaves some formats to a shape, so shapes go first, and it is tried beside one that is right.
  std::vector<Product> products = gpu::products_of(family);
  std::ranges::reverse(products);
  gpu::Tuning sound = gpu::default_tuning(family);
  for (const Product product : products) {
    log_info("trying {}", gpu::name_of(family, product));
    gpu::Tuning tuning = sound;
    tuning.use_wherever_possible(product);
    const std::unique_ptr<Device> device = gpu::open_gpu(card.info.id, {.tuning = &tuning});
    Trial& trial = *trials.products.insert(trials.products.begin(),
                                           {product, first_failure(*device, rows_to_check(family, product))});
    if (trial.failure) continue;
    if (product.kernel == Product::Kernel::kGemm) sound = tuning;
    std::vector<int> sizes = step_sizes;
    std::erase_if(sizes, [&](int tokens) { return tokens == 1 || !gpu::can_serve(product, tokens); });
    const std::vector<double> seconds = layers.measure(*device, sizes);
    for (size_t i = 0; i < sizes.size(); ++i) trial.seconds[sizes[i]] = seconds[i];
  }

  if (std::ranges::count(step_sizes, 1) == 0 || trials.products.front().failure) return trials;
  log_info("trying matvec's grids");
  for (const int blocks : gpu::kMatvecBlockChoices) {
    sound.matvec_blocks = blocks;
    const std::unique_ptr<Device> device = gpu::open_gpu(card.info.id, {.tuning = &sound});
    if (const auto failure = first_failure(*device, 1)) {
      trials.products.front() = {{Product::Kernel::kMatvec}, failure};
      break;
    }
    trials.one_token_seconds[blocks] = layers.measure(*device, std::array{1}).front();
  }
  return trials;
}

gpu::Tuning pick_winners(const TuningTrials& trials, gpu::Tuning tuning) {
  if (!trials.one_token_seconds.empty())
    tuning.matvec_blocks = fastest(trials.one_token_seconds, tuning.matvec_blocks);

  for (size_t i = 0; i < gpu::kStepSizes.size(); ++i) {
    const int tokens = gpu::kStepSizes[i];
    const auto is_fit = [&](const Trial& trial) {
      return !trial.failure && gpu::can_serve(trial.product, tokens);
    };
    auto choice = std::ranges::find(trials.products, tuning.products[i], &Trial::product);
    if (!is_fit(*choice)) choice = std::ranges::find_if(trials.products, is_fit);
    if (choice == trials.products.end()) fail("every kernel for {} tokens computes wrongly", tokens);

    std::map<int, double> seconds;  // By the place in `trials`.
    for (int place = 0; place < std::ssize(trials.products); ++place) {
      const std::map<int, double>& own = trials.products[place].seconds;
      if (own.contains(tokens)) seconds[place] = own.at(tokens);
    }
    const auto current = static_cast<int>(choice - trials.products.begin());
    tuning.products[i] = trials.products[seconds.empty() ? current : fastest(seconds, current)].product;
  }
  if (trials.products.front().failure) fail("matvec computes wrongly, and nothing can stand in for it");
  return tuning;
}

}  // namespace ruddle
