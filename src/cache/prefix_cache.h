#pragma once

#include <optional>
#include <span>
#include <vector>

#include "cache/exact_copies.h"
#include "cache/page_pool.h"
#include "cache/page_table.h"
#include "cache/prefix_index.h"

namespace ruddle {

// Lends pages to sequences. Whole pages are shared by all that begin with the same tokens, and stay after the
// last has gone until the room is needed.
//
// Steps run in the order in which they were made. So a page counts as written once its step exists, and may
// be lent again while an earlier step still uses it.
class PrefixCache {
 public:
  struct Wish {
    std::span<const Token> prefix;  // What may be reused.
    int positions = 0;              // To take pages for; more than the prefix has.
    int spare_pages = 0;            // So many more must be available.
    bool shares = true;
    // Up to this page it may begin even if the exact copies of the pages just before are gone.
    int last_page_without_window = 0;
  };

  PrefixCache(int pages, int exact_pages) : pool_(pages), index_(pages), exact_(pages, exact_pages) {}

  const PagePool& pool() const { return pool_; }
  const ExactCopies& exact() const { return exact_; }
  std::vector<PageId> find(std::span<const Token> tokens) const { return index_.find(tokens); }

  // A table that is filled with as much of the prefix as can be had. Empty if there are too few pages.
  std::optional<PageTable> open(const Wish& wish);
  // False if there are too few pages.
  [[nodiscard]] bool grow(PageTable& table, int positions);
  // The most rows that the next step can have, if it may take so many exact pages beyond the table's own.
  int most_rows(const PageTable& table, int extra_exact_pages) const;
  // Counts the next rows as written, and says where they go.
  Step::Sequence advance(PageTable& table, int rows);
  // Between steps: shares the pages that have become whole, and lets go of exact copies that are out of
  // sight.
  void settle(PageTable& table, std::span<const Token> tokens);
  // Releases everything, and keeps what was filled for reuse.
  void close(PageTable& table, std::span<const Token> tokens);
  // Makes sure that nothing which the table holds is ever reused.
  void condemn(PageTable& table);

  // For pages that come from elsewhere than a step: a table of just the whole pages that are here, and one
  // more at its end for the caller to write. A page must be available; the exact copy is left out if none is.
  PageTable open_found(std::span<const Token> tokens);
  PageId append(PageTable& table, std::span<const Token> tokens, bool with_exact_copy);

 private:
  bool has_window(std::span<const PageId> pages) const;
  int usable_pages(std::span<const PageId> found, int last_page_without_window) const;
  void hold_pages(PageTable& table, std::span<const PageId> pages);
  void hold_exact_copies(PageTable& table);
  void take_over_leaf(PageTable& table, std::span<const Token> prefix);
  PageId take_page();
  void share_next_page(PageTable& table, std::span<const Token> tokens);
  void leave_exact_copies(const PageTable& table, int last_page);

  PagePool pool_;
  PrefixIndex index_;
  ExactCopies exact_;
};

}  // namespace ruddle
