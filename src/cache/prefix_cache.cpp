#include "cache/prefix_cache.h"

#include <algorithm>
#include <limits>

#include "base/arithmetic.h"

namespace ruddle {
namespace {

// The first of the recent pages that a token in `page` sees.
int window_start(int page) { return std::max(page + 1 - kRecentPages, 1); }

PageId last_shared_page(const PageTable& table) {
  return table.shared_pages > 0 ? table.pages[table.shared_pages - 1] : kNoPage;
}

}  // namespace

std::optional<PageTable> PrefixCache::open(const Wish& wish) {
  const std::vector<PageId> found = wish.shares ? find(wish.prefix) : std::vector<PageId>();
  const auto reused = std::span(found).first(usable_pages(found, wish.last_page_without_window));
  const int pages = ceil_div(wish.positions, kPageTokens);
  const auto in_use = std::ranges::count_if(reused, [this](PageId page) { return pool_.held(page); });
  if (pages - in_use + wish.spare_pages > pool_.available_pages()) return std::nullopt;

  PageTable table{.shares = wish.shares, .last_prompt_page = pages - 1};
  hold_pages(table, reused);
  hold_exact_copies(table);
  const bool lacks_copies = table.began_without_window || table.rows_to_repair > 0;
  if (wish.shares && !lacks_copies) take_over_leaf(table, wish.prefix);
  while (std::ssize(table.pages) < pages) table.pages.push_back(take_page());
  return table;
}

// Whether the page after these would find its recent pages' exact copies.
bool PrefixCache::has_window(std::span<const PageId> pages) const {
  for (int page = window_start(static_cast<int>(pages.size())); page < std::ssize(pages); ++page) {
    if (exact_.copy_of(pages[page]) == kNoPage) return false;
  }
  return true;
}

int PrefixCache::usable_pages(std::span<const PageId> found, int last_page_without_window) const {
  int pages = static_cast<int>(found.size());
  if (!exact_.enabled()) return pages;
  while (pages > last_page_without_window && !has_window(found.first(pages))) --pages;
  return pages == 1 && exact_.copy_of(found[0]) == kNoPage ? 0 : pages;
}

void PrefixCache::hold_pages(PageTable& table, std::span<const PageId> pages) {
  for (const PageId page : pages) pool_.hold(page);
  table.pages.assign(pages.begin(), pages.end());
  table.shared_pages = static_cast<int>(pages.size());
  table.filled = table.shared_pages * kPageTokens;
}

// The window is taken whole or not at all, so that what is seen depends only on where the table began.
void PrefixCache::hold_exact_copies(PageTable& table) {
  if (!exact_.enabled() || table.pages.empty()) return;
  if (exact_.copy_of(table.pages[0]) != kNoPage) {
    table.exact_first_page = exact_.hold_copy_of(table.pages[0]);
  } else {
    table.rows_to_repair = kPageTokens;
  }
  table.began_without_window = !has_window(table.pages);
  table.first_recent_page =
      table.began_without_window ? table.shared_pages : window_start(table.shared_pages);
  for (int page = table.first_recent_page; page < table.shared_pages; ++page) {
    table.recent_pages.push_back(exact_.hold_copy_of(table.pages[page]));
  }
}

// Part of a page can't be shared. But if nobody needs the rest, the table can have the page for itself.
void PrefixCache::take_over_leaf(PageTable& table, std::span<const Token> prefix) {
  const auto [leaf, tokens] =
      index_.closest_leaf(last_shared_page(table), tokens_of_page(prefix, table.shared_pages));
  if (tokens == 0 || tokens == kPageTokens || pool_.held(leaf)) return;
  if (exact_.enabled()) {
    if (exact_.copy_of(leaf) == kNoPage) return;
    const PageId copy = exact_.hold_copy_of(leaf);
    exact_.detach_from(leaf);
    (table.pages.empty() ? table.exact_first_page : table.recent_pages.emplace_back()) = copy;
  }
  pool_.hold(leaf);
  index_.erase(leaf);
  table.pages.push_back(leaf);
  table.filled += tokens;
}

// Tables are released from their end, so the page that has been cached longest has no children.
PageId PrefixCache::take_page() {
  const PageId page = pool_.take();
  index_.erase(page);
  exact_.detach_from(page);
  return page;
}

bool PrefixCache::grow(PageTable& table, int positions) {
  const int pages = ceil_div(positions, kPageTokens);
  if (pages - std::ssize(table.pages) > pool_.available_pages()) return false;
  while (std::ssize(table.pages) < pages) table.pages.push_back(take_page());
  return true;
}

int PrefixCache::most_rows(const PageTable& table, int extra_exact_pages) const {
  if (!exact_.enabled()) return std::numeric_limits<int>::max();
  if (table.rows_to_repair > 0) return table.rows_to_repair;
  return (table.first_recent_page + kRecentPages + extra_exact_pages) * kPageTokens - table.filled;
}

Step::Sequence PrefixCache::advance(PageTable& table, int rows) {
  if (exact_.enabled() && table.exact_first_page == kNoPage) table.exact_first_page = exact_.take();
  Step::Sequence sequence{
      .rows = rows, .first_position = table.next_position(), .exact_first_page = table.exact_first_page};
  if (table.rows_to_repair > 0) {
    // Others may be reading the real first page, so the compressed rows go to one that is still empty.
    sequence.pages = {table.pages.back()};
    table.rows_to_repair -= rows;
    return sequence;
  }
  table.filled += rows;
  const int pages = ceil_div(table.filled, kPageTokens);
  while (exact_.enabled() && table.first_recent_page + std::ssize(table.recent_pages) < pages) {
    table.recent_pages.push_back(exact_.take());
  }
  sequence.pages.assign(table.pages.begin(), table.pages.begin() + pages);
  sequence.first_recent_page = table.first_recent_page;
  sequence.recent_pages = table.recent_pages;
  return sequence;
}

void PrefixCache::settle(PageTable& table, std::span<const Token> tokens) {
  while (table.shares && table.shared_pages < table.filled / kPageTokens) share_next_page(table, tokens);
  // A prompt is often sent again, or carried on from its end rather than from the reply's.
  leave_exact_copies(table, table.last_prompt_page);
  while (!table.recent_pages.empty() && table.first_recent_page < window_start(table.filled / kPageTokens)) {
    exact_.release(table.recent_pages.front());
    table.recent_pages.erase(table.recent_pages.begin());
    table.first_recent_page += 1;
  }
}

// If another sequence got there first, its page takes the place of this one.
void PrefixCache::share_next_page(PageTable& table, std::span<const Token> tokens) {
  PageId& own = table.pages[table.shared_pages];
  const PageId listed =
      index_.insert(last_shared_page(table), tokens_of_page(tokens, table.shared_pages), own);
  pool_.hold(listed);
  pool_.release(own, false);
  own = listed;
  table.shared_pages += 1;
}

// Attaches the copies that a token in `last_page` sees, as far as the table has them and shares their pages.
void PrefixCache::leave_exact_copies(const PageTable& table, int last_page) {
  if (table.shared_pages > 0 && table.exact_first_page != kNoPage && table.rows_to_repair == 0) {
    exact_.attach(table.exact_first_page, table.pages[0]);
  }
  for (int i = 0; i < std::ssize(table.recent_pages); ++i) {
    const int page = table.first_recent_page + i;
    if (page >= window_start(last_page) && page <= last_page && page < table.shared_pages) {
      exact_.attach(table.recent_pages[i], table.pages[page]);
    }
  }
}

void PrefixCache::close(PageTable& table, std::span<const Token> tokens) {
  // After a failure, the last rows' tokens may never have reached the host.
  table.filled = std::min(table.filled, static_cast<int>(tokens.size()));
  settle(table, tokens);
  if (table.shares && table.filled % kPageTokens != 0) share_next_page(table, tokens.first(table.filled));
  leave_exact_copies(table, table.filled / kPageTokens);
  for (const PageId copy : table.recent_pages) exact_.release(copy);
  if (table.exact_first_page != kNoPage) exact_.release(table.exact_first_page);
  for (int page = static_cast<int>(table.pages.size()) - 1; page >= 0; --page) {
    pool_.release(table.pages[page], page < table.shared_pages);
  }
  table = {};
}

void PrefixCache::condemn(PageTable& table) {
  if (table.shared_pages > 0) index_.hide(table.pages[0]);
  table.shares = false;
}

PageTable PrefixCache::open_found(std::span<const Token> tokens) {
  PageTable table;
  hold_pages(table, find(tokens));
  return table;
}

PageId PrefixCache::append(PageTable& table, std::span<const Token> tokens, bool with_exact_copy) {
  table.pages.push_back(take_page());
  table.filled += kPageTokens;
  share_next_page(table, tokens);
  if (with_exact_copy && exact_.pool().available_pages() > 0) {
    const PageId copy = exact_.take();
    exact_.attach(copy, table.pages.back());
    exact_.release(copy);
  }
  return table.pages.back();
}

}  // namespace ruddle
