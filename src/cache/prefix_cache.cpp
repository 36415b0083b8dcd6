#include "cache/prefix_cache.h"

#include <algorithm>
#include <utility>

#include "base/arithmetic.h"

namespace ruddle {

std::optional<PrefixCache::Lease> PrefixCache::acquire(std::span<const Token> prefix, int positions) {
  const int needed = ceil_div(positions, kPageTokens);
  if (needed > available_pages_) return std::nullopt;
  available_pages_ -= needed;

  Lease lease = take_longest_match(prefix);
  while (std::ssize(lease.pages) + pool_.free_pages() < needed) {
    pool_.resize(finished_.front().pages, 0);
    finished_.pop_front();
  }
  pool_.resize(lease.pages, needed);
  return lease;
}

void PrefixCache::release(std::vector<PageId> pages, std::span<const Token> computed) {
  available_pages_ += static_cast<int>(pages.size());
  pool_.resize(pages, ceil_div(static_cast<int>(computed.size()), kPageTokens));
  if (!computed.empty()) finished_.push_back({{computed.begin(), computed.end()}, std::move(pages)});
}

PrefixCache::Lease PrefixCache::take_longest_match(std::span<const Token> prefix) {
  Lease lease;
  auto best = finished_.end();
  for (auto entry = finished_.begin(); entry != finished_.end(); ++entry) {
    const auto common = std::ranges::mismatch(prefix, entry->tokens).in1 - prefix.begin();
    if (common > lease.cached_tokens) {
      lease.cached_tokens = static_cast<int>(common);
      best = entry;
    }
  }
  if (best != finished_.end()) {
    lease.pages = std::move(best->pages);
    finished_.erase(best);
  }
  return lease;
}

}  // namespace ruddle
