#pragma once

#include <list>
#include <vector>

#include "ops/step.h"

namespace ruddle {

// Counts who holds each page of a pool. The pages themselves are the backend's. One that nobody holds is
// free, or else cached: it keeps its contents until the room is needed.
class PagePool {
 public:
  explicit PagePool(int pages);

  int free_pages() const { return static_cast<int>(free_.size()); }
  int cached_pages() const { return static_cast<int>(cached_.size()); }
  int available_pages() const { return free_pages() + cached_pages(); }
  int used_pages() const { return static_cast<int>(holders_.size()) - available_pages(); }
  bool held(PageId page) const { return holders_[page] > 0; }

  // Holds a free page, or failing that the one that has been cached longest.
  PageId take();
  // Adds a holder to a page that is held or cached.
  void hold(PageId page);
  // If this was the last holder, the page becomes cached or free.
  void release(PageId page, bool cache);

 private:
  std::vector<int> holders_;
  // A stack, so that pages in use before go out again first: host memory costs nothing until it is written.
  std::vector<PageId> free_;
  std::list<PageId> cached_;                         // The oldest first.
  std::vector<std::list<PageId>::iterator> places_;  // [page] in cached_
};

}  // namespace ruddle
