#pragma once

#include <array>
#include <compare>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "ops/step.h"

namespace ruddle {

// The tokens of one page of a sequence. The last page may have fewer than kPageTokens.
std::span<const Token> tokens_of_page(std::span<const Token> tokens, int page);

// Finds pages by what they hold. They form a tree: a page's parent has the tokens before its own, and a first
// page has the parent kNoPage. A page that isn't full has no children.
class PrefixIndex {
 public:
  struct Overlap {
    PageId page = kNoPage;
    int tokens = 0;
  };

  explicit PrefixIndex(int pages) : entries_(pages) {}

  bool contains(PageId page) const { return entries_[page].has_value(); }
  // The whole pages that `tokens` begins with.
  std::vector<PageId> find(std::span<const Token> tokens) const;
  // A child of `parent` that has no children itself, and begins as `tokens` does.
  Overlap closest_leaf(PageId parent, std::span<const Token> tokens) const;

  // Returns `page`, or the one that has these tokens already.
  PageId insert(PageId parent, std::span<const Token> tokens, PageId page);
  // The page has no children. Does nothing if it isn't listed.
  void erase(PageId page);
  // The page and all below it stay listed, but can't be found any more.
  void hide(PageId page);

 private:
  struct Key {
    PageId parent;
    std::array<Token, kPageTokens> tokens;  // Padded with -1.

    auto operator<=>(const Key&) const = default;
  };
  using Map = std::map<Key, PageId>;

  static Key key_of(PageId parent, std::span<const Token> tokens);
  bool has_children(PageId page) const;

  Map pages_;
  std::vector<std::optional<Map::iterator>> entries_;  // [page]
};

}  // namespace ruddle
