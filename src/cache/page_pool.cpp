#include "cache/page_pool.h"

#include <numeric>

#include "base/error.h"

namespace ruddle {

PagePool::PagePool(int pages) : holders_(pages), free_(pages), places_(pages) {
  std::iota(free_.rbegin(), free_.rend(), 0);
}

PageId PagePool::take() {
  RUDDLE_INVARIANT(available_pages() > 0);
  if (free_.empty()) {
    free_.push_back(cached_.front());
    cached_.pop_front();
  }
  const PageId page = free_.back();
  free_.pop_back();
  holders_[page] = 1;
  return page;
}

void PagePool::hold(PageId page) {
  if (holders_[page]++ == 0) cached_.erase(places_[page]);
}

void PagePool::release(PageId page, bool cache) {
  RUDDLE_INVARIANT(held(page));
  if (--holders_[page] > 0) return;
  if (cache) {
    places_[page] = cached_.insert(cached_.end(), page);
  } else {
    free_.push_back(page);
  }
}

}  // namespace ruddle
