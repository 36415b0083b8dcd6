#include "backends/cpu/page_format.h"

#include <algorithm>

#include "backends/host/host_cache.h"

namespace ruddle::cpu {
namespace {

static_assert(kPagePositions == kPageTokens);

CacheCoding coding_of(CacheType type, size_t vector_bytes) {
  CacheCoding coding{.bits = cache_format(type).bits,
                     .side_bytes = static_cast<unsigned>(vector_bytes * kPageTokens)};
  if (coding.bits < 8) {
    std::ranges::copy(codebook(type).levels, coding.levels);
    std::ranges::copy(codebook(type).thresholds, coding.thresholds);
  }
  return coding;
}

}  // namespace

PageFormat page_format(const CacheLayer& layer, PagePoolKind pool) {
  const HeadFormat head(layer, pool);
  return {.head_size = layer.head_size,
          .shares_values = layer.shared_value_size > 0,
          .keys = coding_of(head.key_type, head.key_bytes),
          .values = coding_of(head.value_type, head.value_bytes)};
}

}  // namespace ruddle::cpu
