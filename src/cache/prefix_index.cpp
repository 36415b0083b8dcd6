#include "cache/prefix_index.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace ruddle {

std::span<const Token> tokens_of_page(std::span<const Token> tokens, int page) {
  const std::span<const Token> rest = tokens.subspan(page * kPageTokens);
  return rest.first(std::min<size_t>(rest.size(), kPageTokens));
}

PrefixIndex::Key PrefixIndex::key_of(PageId parent, std::span<const Token> tokens) {
  Key key{.parent = parent};
  key.tokens.fill(-1);
  std::ranges::copy(tokens, key.tokens.begin());
  return key;
}

bool PrefixIndex::has_children(PageId page) const {
  const auto child = pages_.lower_bound(key_of(page, {}));
  return child != pages_.end() && child->first.parent == page;
}

std::vector<PageId> PrefixIndex::find(std::span<const Token> tokens) const {
  std::vector<PageId> found;
  for (int page = 0; page < std::ssize(tokens) / kPageTokens; ++page) {
    const auto entry = pages_.find(key_of(page == 0 ? kNoPage : found.back(), tokens_of_page(tokens, page)));
    if (entry == pages_.end()) break;
    found.push_back(entry->second);
  }
  return found;
}

// The siblings with the longest common start are the neighbours in sorted order.
PrefixIndex::Overlap PrefixIndex::closest_leaf(PageId parent, std::span<const Token> tokens) const {
  Overlap best;
  const auto consider = [&](const Map::value_type& entry) {
    const auto& [key, page] = entry;
    const int common = static_cast<int>(std::ranges::mismatch(tokens, key.tokens).in1 - tokens.begin());
    if (key.parent == parent && common > best.tokens && !has_children(page)) best = {page, common};
  };
  const auto after = pages_.lower_bound(key_of(parent, tokens));
  if (after != pages_.end()) consider(*after);
  if (after != pages_.begin()) consider(*std::prev(after));
  return best;
}

PageId PrefixIndex::insert(PageId parent, std::span<const Token> tokens, PageId page) {
  const auto [entry, is_new] = pages_.try_emplace(key_of(parent, tokens), page);
  if (is_new) entries_[page] = entry;
  return entry->second;
}

void PrefixIndex::erase(PageId page) {
  if (!contains(page)) return;
  RUDDLE_INVARIANT(!has_children(page));
  pages_.erase(*std::exchange(entries_[page], std::nullopt));
}

void PrefixIndex::hide(PageId page) {
  Map::node_type entry = pages_.extract(*entries_[page]);
  entry.key().parent = kNoPage - 1 - page;  // One that no page has.
  entries_[page] = pages_.insert(std::move(entry)).position;
}

}  // namespace ruddle
