#include "cache/exact_copies.h"

#include <utility>

namespace ruddle {

PageId ExactCopies::take() {
  const PageId copy = pool_.take();
  if (originals_[copy] != kNoPage) detach_from(originals_[copy]);
  return copy;
}

PageId ExactCopies::hold_copy_of(PageId original) {
  pool_.hold(copies_[original]);
  return copies_[original];
}

void ExactCopies::release(PageId copy) { pool_.release(copy, originals_[copy] != kNoPage); }

void ExactCopies::attach(PageId copy, PageId original) {
  if (copies_[original] != kNoPage) return;
  copies_[original] = copy;
  originals_[copy] = original;
}

void ExactCopies::detach_from(PageId original) {
  if (copies_[original] == kNoPage) return;
  const PageId copy = hold_copy_of(original);
  originals_[copy] = copies_[original] = kNoPage;
  release(copy);  // Which frees it, unless someone else holds it.
}

}  // namespace ruddle
