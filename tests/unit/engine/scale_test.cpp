#include <rapidcheck.h>

#include "engine/adjustments.h"
#include "scripted_clients.h"

namespace ruddle::scripted {
namespace {

using Entries = std::map<Token, std::pair<int, float>>;  // A count and a bias.

Entries counted_afresh(const Sampler& sampler, std::span<const Token> text) {
  Entries entries;
  for (const auto& [token, bias] : sampler.logit_bias) entries[token].second = bias;
  for (const Token token : text.last(std::min<size_t>(sampler.penalty_window, text.size()))) {
    if (token >= 0) entries[token].first += 1;
  }
  return entries;
}

Entries entries_of(const std::vector<LogitAdjustment>& adjustments) {
  Entries entries;
  for (const auto& [token, count, bias] : adjustments) entries[token] = {count, bias};
  EXPECT_EQ(entries.size(), adjustments.size());
  return entries;
}

Sampler penalizing(int window) {
  Sampler sampler;
  sampler.settings.presence_penalty = 1;
  sampler.penalty_window = window;
  return sampler;
}

TEST(Adjustments, SlideToWhatCountingTheWindowGives) {
  EXPECT_TRUE(rc::check([](uint64_t seed) {
    Choices choose(seed);
    Sampler sampler = penalizing(choose.within(0, 20));
    for (const Token token : choose.tokens(choose.within(0, 3)))
      sampler.logit_bias[token] = choose.within(-1, 1);
    std::vector<Token> text = choose.tokens(choose.within(1, 30));
    Adjustments adjustments(sampler, text);
    for (int round = 0; round < 10; ++round) {
      std::vector<Token> drafted = choose.tokens(static_cast<int>(text.size()) + choose.within(0, 5), text);
      if (choose.one_in(2)) drafted.push_back(sampled_by_previous_step(0));
      RC_ASSERT(entries_of(adjustments.after(text, std::span(drafted).subspan(text.size()))) ==
                counted_afresh(sampler, drafted));
      text = choose.tokens(static_cast<int>(text.size()) + choose.within(0, 3), text);
      adjustments.follow(text);
    }
  }));
}

// Counting the window for each draw would take 8 billion steps.
TEST(Adjustments, FollowAReplyThatFillsALargeContext) {
  const Sampler sampler = penalizing(100'000);
  const std::vector<Token> all = text(1, 131'072);
  Adjustments adjustments(sampler, std::span(all).first(1));
  std::vector<LogitAdjustment> last;
  for (size_t size = 2; size <= all.size(); ++size) {
    adjustments.follow(std::span(all).first(size));
    last = adjustments.after(std::span(all).first(size), {});
  }
  EXPECT_EQ(entries_of(last), counted_afresh(sampler, all));
}

TEST(Scheduler, FillsALargeContextWhileAnotherRequestWaitsForIt) {
  constexpr int kLargeContext = 131'072, kPages = kLargeContext / kPageTokens;
  Rig rig{{.rows = 512, .outputs = 2, .sequences = 2, .pages = kPages, .pages_per_sequence = kPages}};
  const std::vector<Token> prompt = text(1, kLargeContext - 8);
  rig.submit({.prompt = prompt});
  const Client& second =
      rig.submit({.prompt = text(2, kLargeContext - 2, {prompt.begin(), prompt.end() - 56})});
  rig.finish();
  EXPECT_EQ(second.outcome->cached_tokens, kLargeContext - 64);
  const EngineMetrics metrics = rig.scheduler.metrics();
  EXPECT_EQ(metrics.preemptions, 0);
  EXPECT_LT(metrics.steps, kLargeContext / 256);
}

}  // namespace
}  // namespace ruddle::scripted
