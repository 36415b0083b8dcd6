// The choices made about hosted experts: which to cache, and when to send them.
#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <set>

#include "backends/gpu/expert_costs.h"
#include "backends/gpu/expert_usage.h"

namespace ruddle::gpu {
namespace {

constexpr int kExperts = 128, kUsed = 8, kSlots = 32;

struct Outcome {
  double hit_rate;
  int swaps;
};

// Expert e is chosen in proportion to weight(e).
template <class Weight>
Outcome follow(ExpertUsage& usage, int tokens, const Weight& weight) {
  std::mt19937 random(1);
  std::discrete_distribution<int> choose(kExperts, -0.5, kExperts - 0.5, weight);
  int hits = 0, swaps = 0;
  for (int token = 0; token < tokens; ++token) {
    std::set<int> chosen;
    while (chosen.size() < kUsed) chosen.insert(choose(random));
    usage.age(1);
    for (const int expert : chosen) {
      hits += usage.slot_of(expert) != ExpertUsage::kNoSlot ? 1 : 0;
      usage.count_use(expert);
    }
    if (const auto swap = usage.best_swap(2)) {
      usage.apply(*swap);
      ++swaps;
    }
  }
  std::multiset<int> slots;
  for (int expert = 0; expert < kExperts; ++expert) slots.insert(usage.slot_of(expert));
  for (int slot = 0; slot < kSlots; ++slot) EXPECT_EQ(slots.count(slot), 1);
  return {1.0 * hits / (tokens * kUsed), swaps};
}

TEST(ExpertUsage, EvenRoutingHitsItsShareAndSeldomSwaps) {
  ExpertUsage usage(kExperts, kSlots);
  const Outcome outcome = follow(usage, 2000, [](double) { return 1.0; });
  EXPECT_NEAR(outcome.hit_rate, 0.25, 0.02);
  EXPECT_LT(outcome.swaps, 200);
}

TEST(ExpertUsage, FollowsAChangeOfFavourites) {
  ExpertUsage usage(kExperts, kSlots);
  for (const int first : {90, 40}) {
    // They get nine choices in ten.
    const auto favourites = [first](double expert) {
      return expert >= first && expert < first + kSlots ? 27.0 : 1.0;
    };
    follow(usage, 500, favourites);
    EXPECT_GT(follow(usage, 200, favourites).hit_rate, 0.85);
  }
}

TEST(ExpertUsage, NothingSwapsWithoutSlotsOrWithASlotForEach) {
  for (const int slots : {0, 4}) {
    ExpertUsage usage(4, slots);
    usage.count_use(3);
    EXPECT_FALSE(usage.best_swap(0));
  }
}

TEST(ExpertCosts, EveryStepTakesTheCheaperPathSoThereIsNoCliff) {
  std::vector<int> break_evens;
  for (const double link : {0.25e9, 3e9, 25e9, 50e9}) {
    const ExpertCosts costs = {.send = 1 / link, .read = 1 / 60e9, .multiply = 1 / 400e9};
    const int break_even = costs.break_even(2048, kExperts, kUsed).value_or(2049);
    const auto taken = [&](int rows) {
      return rows >= break_even ? costs.send : costs.on_cpu(rows, kExperts, kUsed);
    };
    for (const int rows : {1, 31, 32, 34, 256, 2048})
      EXPECT_EQ(taken(rows), std::min(costs.send, costs.on_cpu(rows, kExperts, kUsed)))
          << link << " " << rows;
    for (int rows = 1; rows < 2048; ++rows)
      ASSERT_LE(taken(rows + 1) / (rows + 1), taken(rows) / rows * 1.000001);
    break_evens.push_back(break_even);
  }
  EXPECT_EQ(break_evens.front(), 2049);
  EXPECT_TRUE(std::ranges::is_sorted(break_evens, std::greater()));
  // By hand: 43 rows choose 0.9377 of the experts, and 0.9377/60 + (43/16 - 0.9377)/400 just passes 1/50.
  EXPECT_EQ(break_evens.back(), 43);
}

}  // namespace
}  // namespace ruddle::gpu
