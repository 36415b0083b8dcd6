#include "placement/cache_choice.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"

namespace ruddle {
namespace {

using enum CacheType;

// Each costs every measured model at most 2.4% of perplexity; see docs/kv-cache.md.
constexpr CacheTypes kSafeTypes[] = {{kF16, kF16}, {kQ8, kQ8}, {kQ8, kTurbo4}};

void check_layer(const CacheLayer& layer, CacheTypes types) {
  if (types.compressed() && !can_compress(layer.head_size)) {
    fail("a {} cache needs a head size among {}, but this model's is {}; use -ctk f16 -ctv f16", types.name(),
         fmt::join(kHeadSizes, ", "), layer.head_size);
  }
}

}  // namespace

std::string CacheTypes::name() const {
  if (key == value) return std::string(cache_format(key).name);
  return fmt::format("{}/{}", cache_format(key).name, cache_format(value).name);
}

std::vector<CacheTypes> cache_candidates(const Program& program, const CacheOptions& options) {
  const auto compressible = [](const CacheLayer& layer) { return can_compress(layer.head_size); };
  const bool may_compress =
      !program.cache_layers.empty() && std::ranges::all_of(program.cache_layers, compressible);
  std::vector<CacheTypes> candidates;
  for (const CacheTypes safe : kSafeTypes) {
    if (safe.compressed() && !may_compress) break;
    const CacheTypes types{options.key_type.value_or(safe.key), options.value_type.value_or(safe.value)};
    for (const CacheLayer& layer : program.cache_layers) check_layer(layer, types);
    if (candidates.empty() || candidates.back() != types) candidates.push_back(types);
  }
  return candidates;
}

std::vector<CacheLayer> cache_layers_for(const Program& program, CacheTypes types) {
  std::vector<CacheLayer> layers;
  for (const CacheLayer& layer : program.cache_layers) {
    layers.push_back({.kv_heads = layer.kv_heads,
                      .head_size = layer.head_size,
                      .shared_value_size = layer.shared_value_size,
                      .key_type = types.key,
                      .value_type = layer.shared_value_size > 0 ? types.key : types.value});
  }
  return layers;
}

}  // namespace ruddle
