#include "cache/page_pool.h"

#include <numeric>

#include "base/error.h"

namespace ruddle {
namespace {

void move_last(std::vector<PageId>& from, std::vector<PageId>& to) {
  RUDDLE_INVARIANT(!from.empty());
  to.push_back(from.back());
  from.pop_back();
}

}  // namespace

PagePool::PagePool(int pages) : free_(pages) { std::iota(free_.rbegin(), free_.rend(), 0); }

void PagePool::resize(std::vector<PageId>& table, int size) {
  while (std::ssize(table) < size) move_last(free_, table);
  while (std::ssize(table) > size) move_last(table, free_);
}

}  // namespace ruddle
