#include "backends/host/host_cache.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"
#include "base/units.h"

namespace ruddle {
namespace {

void check_layer(const CacheLayer& layer) {
  if (layer.compressed() && !can_compress(layer.head_size)) {
    fail("heads of {} channels can't be compressed, only those of {}; use an f16 cache", layer.head_size,
         fmt::join(kHeadSizes, ", "));
  }
  const bool shared = layer.shared_value_size > 0;
  RUDDLE_INVARIANT(!shared || (layer.key_type == layer.value_type && layer.value_size() <= layer.head_size));
  for (const std::vector<float>* by_channel : {&layer.key_offsets, &layer.key_scales})
    RUDDLE_INVARIANT(by_channel->empty() ||
                     (!shared && std::ssize(*by_channel) == layer.kv_heads * layer.head_size));
}

int pages_in(PagePoolKind pool, const StepLimits& limits) {
  return pool == PagePoolKind::kMain ? limits.pages : limits.exact_pages;
}

size_t head_bytes_in(PagePoolKind pool, const CacheLayer& layer) {
  check_layer(layer);
  return pool == PagePoolKind::kMain || layer.compressed() ? HeadFormat(layer, pool).page_bytes() : 0;
}

// Attention streams a large pool, and the huge page that each layer then starts with is little beside it.
ReservedMemory::Pages memory_pages_for(size_t pool_bytes) {
  return pool_bytes >= 4 * kMiB ? ReservedMemory::Pages::kHuge : ReservedMemory::Pages::kSmall;
}

}  // namespace

HeadFormat::HeadFormat(const CacheLayer& layer, PagePoolKind pool)
    : key_type(pool == PagePoolKind::kMain ? layer.key_type : CacheType::kF16),
      value_type(pool == PagePoolKind::kMain ? layer.value_type : CacheType::kF16),
      key_bytes(cached_vector_bytes(key_type, layer.head_size)),
      value_bytes(layer.shared_value_size > 0 ? 0 : cached_vector_bytes(value_type, layer.head_size)) {}

HostCache::Pool::Pool(const CacheLayer& layer, PagePoolKind kind, const StepLimits& limits)
    : pages(pages_in(kind, limits)),
      head_bytes(head_bytes_in(kind, layer)),
      page_bytes(head_bytes * layer.kv_heads),
      memory(page_bytes * pages, memory_pages_for(page_bytes * pages)) {}

std::byte* HostCache::Pool::page(PageId id) const {
  RUDDLE_INVARIANT(id >= 0 && id < pages);
  return memory.data() + id * page_bytes;
}

HostCache::HostCache(const Program& program, const StepLimits& limits) {
  for (const CacheLayer& layer : program.cache_layers) {
    main_.emplace_back(layer, PagePoolKind::kMain, limits);
    exact_.emplace_back(layer, PagePoolKind::kExact, limits);
  }
}

uint64_t HostCache::bytes_for(const Program& program, const StepLimits& limits) {
  uint64_t bytes = 0;
  for (const CacheLayer& layer : program.cache_layers) {
    for (const PagePoolKind pool : {PagePoolKind::kMain, PagePoolKind::kExact})
      bytes += uint64_t{head_bytes_in(pool, layer)} * layer.kv_heads * pages_in(pool, limits);
  }
  return bytes;
}

std::byte* HostCache::head(int layer, PagePoolKind pool, PageId page, int kv_head) const {
  const Pool& own = layers(pool)[layer];
  return own.page(page) + kv_head * own.head_bytes;
}

size_t HostCache::page_bytes(PagePoolKind pool) const {
  size_t bytes = 0;
  for (const Pool& layer : layers(pool)) bytes += layer.page_bytes;
  return bytes;
}

void HostCache::read_page(PagePoolKind pool, PageId page, std::span<std::byte> bytes) const {
  RUDDLE_INVARIANT(bytes.size() == page_bytes(pool));
  std::byte* next = bytes.data();
  for (const Pool& layer : layers(pool)) next = std::copy_n(layer.page(page), layer.page_bytes, next);
}

void HostCache::write_page(PagePoolKind pool, PageId page, std::span<const std::byte> bytes) {
  RUDDLE_INVARIANT(bytes.size() == page_bytes(pool));
  for (const Pool& layer : layers(pool)) {
    std::copy_n(bytes.data(), layer.page_bytes, layer.page(page));
    bytes = bytes.subspan(layer.page_bytes);
  }
}

}  // namespace ruddle
