#pragma once

#include <vector>

#include "ops/step.h"

namespace ruddle {

// The exact pages that are set aside for each running sequence.
inline constexpr int kExactPagesPerSequence = 1 + kRecentPages;

// The pages that one sequence holds. Only PrefixCache changes it.
struct PageTable {
  std::vector<PageId> pages;
  int filled = 0;        // Positions that are in the pages, or in a step on its way.
  bool shares = true;    // Others may find its whole pages.
  int shared_pages = 0;  // The first so many are in the index, and are never written again.

  // Exact copies, as in Step::Sequence.
  PageId exact_first_page = kNoPage;
  int first_recent_page = 1;
  std::vector<PageId> recent_pages;
  // It began without the exact copies of the pages before its first row.
  bool began_without_window = false;
  // A reused first page whose exact copy was gone is evaluated again before anything else; so many of its
  // rows are still to come.
  int rows_to_repair = 0;
  int last_prompt_page = 0;

  int next_position() const { return rows_to_repair > 0 ? kPageTokens - rows_to_repair : filled; }
};

}  // namespace ruddle
