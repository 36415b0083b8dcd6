#pragma once

#include <vector>

#include "ops/step.h"

namespace ruddle {

// Which of the cache's pages are free. The pages themselves are the backend's.
class PagePool {
 public:
  explicit PagePool(int pages);

  int free_pages() const { return static_cast<int>(free_.size()); }

  // Takes pages for the end of a sequence's table, or gives them back, until it has `size` of them.
  void resize(std::vector<PageId>& table, int size);

 private:
  // A stack, so that pages in use before go out again first: host memory costs nothing until it is written.
  std::vector<PageId> free_;
};

}  // namespace ruddle
