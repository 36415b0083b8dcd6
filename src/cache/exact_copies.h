#pragma once

#include <vector>

#include "cache/page_pool.h"

namespace ruddle {

// A compressed cache's pool of exact pages. A copy that is attached to its original outlives its holders,
// until the room is needed or the original goes.
class ExactCopies {
 public:
  ExactCopies(int pages, int exact_pages)
      : pool_(exact_pages), copies_(pages, kNoPage), originals_(exact_pages, kNoPage) {}

  bool enabled() const { return !originals_.empty(); }
  const PagePool& pool() const { return pool_; }
  PageId copy_of(PageId original) const { return copies_[original]; }

  // Holds an empty page.
  PageId take();
  // Holds the original's copy, which must exist.
  PageId hold_copy_of(PageId original);
  void release(PageId copy);

  // Does nothing if the original has a copy already.
  void attach(PageId copy, PageId original);
  void detach_from(PageId original);

 private:
  PagePool pool_;
  std::vector<PageId> copies_;     // [original]
  std::vector<PageId> originals_;  // [copy]
};

}  // namespace ruddle
