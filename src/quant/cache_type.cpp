#include "quant/cache_type.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "base/error.h"
#include "quant/half.h"

namespace ruddle {
namespace {

// In the order of CacheType.
constexpr std::array<CacheFormat, 6> kFormats = {{{CacheType::kF16, "f16", 16},
                                                  {CacheType::kQ8, "q8_0", 8},
                                                  {CacheType::kQ4, "q4_0", 4},
                                                  {CacheType::kTurbo4, "turbo4", 4},
                                                  {CacheType::kTurbo3, "turbo3", 3},
                                                  {CacheType::kTurbo2, "turbo2", 2}}};

enum class Spacing { kFree, kEven };

// The part of a unit Gaussian that is nearest to one of the positive levels.
struct Cell {
  double mass;
  double moment;  // Its mass times its mean.
};

Cell cell_of(const std::vector<double>& levels, size_t index) {
  const double low = index == 0 ? 0 : (levels[index - 1] + levels[index]) / 2;
  const double high = index + 1 == levels.size() ? INFINITY : (levels[index] + levels[index + 1]) / 2;
  const auto density = [](double x) { return std::exp(-x * x / 2) / std::sqrt(2 * std::numbers::pi); };
  const auto tail = [](double x) { return std::erfc(x / std::numbers::sqrt2) / 2; };
  return {tail(low) - tail(high), density(low) - density(high)};
}

// Lloyd's iteration for the positive levels: each moves to its cell's mean or, if they must stay evenly
// spaced, all are stretched by the factor with the least squared error.
std::vector<double> gaussian_levels(int count, Spacing spacing) {
  constexpr int kIterations = 1000;
  std::vector<double> levels(count);
  for (int i = 0; i < count; ++i) levels[i] = (2.0 * i + 1) / count;
  for (int iteration = 0; iteration < kIterations; ++iteration) {
    std::vector<double> means(count);
    double correlation = 0, power = 0;
    for (int i = 0; i < count; ++i) {
      const Cell cell = cell_of(levels, i);
      means[i] = cell.moment / cell.mass;
      correlation += levels[i] * cell.moment;
      power += levels[i] * levels[i] * cell.mass;
    }
    for (int i = 0; i < count; ++i)
      levels[i] = spacing == Spacing::kFree ? means[i] : levels[i] * correlation / power;
  }
  return levels;
}

// Levels are bytes, so that one byte permute looks several up.
Codebook derive_codebook(CacheType type) {
  const int count = 1 << (cache_format(type).bits - 1);
  const Spacing spacing = type == CacheType::kQ4 ? Spacing::kEven : Spacing::kFree;
  const std::vector<double> positive = gaussian_levels(count, spacing);
  const int largest = spacing == Spacing::kEven ? kLevelUnit - kLevelUnit / (2 * count) : kLevelUnit - 1;
  const double step = positive.back() / largest;

  Codebook result;
  for (const double level : positive) {
    const auto byte = static_cast<int8_t>(std::lround(level / step));
    result.levels.insert(result.levels.begin(), static_cast<int8_t>(-byte));
    result.levels.push_back(byte);
  }
  for (size_t i = 1; i < result.levels.size(); ++i)
    result.thresholds.push_back(static_cast<float>((result.levels[i - 1] + result.levels[i]) * step / 2));
  return result;
}

template <CacheType type>
const Codebook& codebook_of() {
  static const Codebook derived = derive_codebook(type);
  return derived;
}

}  // namespace

std::span<const CacheFormat> cache_formats() { return kFormats; }

const CacheFormat& cache_format(CacheType type) { return kFormats.at(static_cast<size_t>(type)); }

std::optional<CacheType> cache_type_from_name(std::string_view name) {
  const auto* found = std::ranges::find(kFormats, name, &CacheFormat::name);
  return found == kFormats.end() ? std::nullopt : std::optional(found->type);
}

size_t cached_vector_bytes(CacheType type, int head_size) {
  return head_size * cache_format(type).bits / 8 + (is_compressed(type) ? sizeof(Half) : 0);
}

const Codebook& codebook(CacheType type) {
  if (type == CacheType::kTurbo2) return codebook_of<CacheType::kTurbo2>();
  if (type == CacheType::kTurbo3) return codebook_of<CacheType::kTurbo3>();
  if (type == CacheType::kTurbo4) return codebook_of<CacheType::kTurbo4>();
  RUDDLE_INVARIANT(type == CacheType::kQ4);
  return codebook_of<CacheType::kQ4>();
}

}  // namespace ruddle
