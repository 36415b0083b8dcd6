#pragma once

#include <deque>
#include <optional>
#include <span>
#include <vector>

#include "cache/page_pool.h"

namespace ruddle {

// Lends pages to sequences, and keeps those of finished ones until the room is needed, so that a prompt
// that starts the same way carries on from them.
class PrefixCache {
 public:
  struct Lease {
    std::vector<PageId> pages;
    int cached_tokens = 0;  // So many positions are in the pages already.
  };

  explicit PrefixCache(int pages) : pool_(pages), available_pages_(pages) {}

  // Those that no running sequence holds.
  int available_pages() const { return available_pages_; }

  // Pages for `positions` positions, holding as much of `prefix` as can be found. Empty if there are too few.
  std::optional<Lease> acquire(std::span<const Token> prefix, int positions);
  // `computed` are the tokens whose keys and values the pages hold.
  void release(std::vector<PageId> pages, std::span<const Token> computed);

 private:
  struct Finished {
    std::vector<Token> tokens;
    std::vector<PageId> pages;
  };

  Lease take_longest_match(std::span<const Token> prefix);

  PagePool pool_;
  int available_pages_;
  std::deque<Finished> finished_;  // The oldest first.
};

}  // namespace ruddle
