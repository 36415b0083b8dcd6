#include "engine/scheduler.h"

#include <gmock/gmock.h>
#include <rapidcheck.h>

#include <algorithm>
#include <map>
#include <random>

#include "base/arithmetic.h"
#include "scripted_device.h"

namespace ruddle {
namespace {

using testing::ElementsAre;

constexpr int kVocabulary = 23;
constexpr int kContext = 100;
constexpr Token kEnd = 0;

// Draws every choice of one property-test case from one seed.
class Choices {
 public:
  explicit Choices(uint64_t seed) : random_(seed) {}
  int within(int least, int most) { return std::uniform_int_distribution(least, most)(random_); }
  bool one_in(int count) { return within(1, count) == 1; }

  // Prompts often start alike, so that the cache has something to reuse.
  std::vector<Token> tokens(int count) {
    std::vector<Token> result(count, 1);
    for (int i = within(0, count); i < count; ++i) result[i] = within(0, kVocabulary - 1);
    return result;
  }

 private:
  std::mt19937_64 random_;
};

// Depends on every token of the context and on every penalty count.
Token predict(const std::vector<Token>& context, const std::map<Token, int>& counts) {
  uint32_t hash = 1;
  for (const Token token : context) hash = hash * 1000003 + token;
  for (const auto& [token, count] : counts) hash = hash * 8191 + token * 64 + count;
  return static_cast<Token>((hash >> 7) % kVocabulary);
}

StepResult::Output hashing_script(const std::vector<Token>& context, const Step::Output& output) {
  std::map<Token, int> counts;
  for (const LogitAdjustment& adjustment : output.adjustments) counts[adjustment.token] = adjustment.count;
  if (output.penalize_row_token) ++counts[context.back()];
  return {predict(context, counts), {static_cast<float>(predict(context, {}))}};
}

// One request by itself, with no cache and no steps.
std::vector<Token> generate_plainly(const Request& request) {
  std::vector<Token> context = request.prompt;
  std::vector<Token> reply;
  while (std::ssize(reply) < request.max_tokens && context.size() < kContext) {
    std::map<Token, int> counts;
    const int window = std::min<int>(request.sampler.penalty_window, context.size());
    for (const Token token : std::span(context).last(window)) ++counts[token];
    reply.push_back(predict(context, counts));
    context.push_back(reply.back());
    if (reply.back() == kEnd) break;
  }
  return reply;
}

struct Client {
  Request request;
  std::shared_ptr<EventQueue> events = std::make_shared<EventQueue>();
  std::map<int, float> scores;

  void submit(Scheduler& scheduler) {
    request.scoring.on_logits = [this](int position, std::span<const float> logits) {
      scores[position] = logits[0];
    };
    scheduler.add(std::make_shared<Sequence>(request, kContext, nullptr, events));
  }

  void expect_plain_result() const {
    std::vector<Token> tokens;
    std::vector<Outcome> outcomes;
    while (const std::optional<Event> event = events->pop({})) {
      if (event->token) tokens.push_back(*event->token);
      if (event->outcome) outcomes.push_back(*event->outcome);
    }
    ASSERT_EQ(outcomes.size(), 1);
    std::vector<Token> expected = generate_plainly(request);
    if (outcomes[0].reason == Outcome::Reason::kCancelled) {
      EXPECT_TRUE(events->cancelled());
      expected.resize(std::min(expected.size(), tokens.size()));
    } else {
      EXPECT_EQ(outcomes[0].reason == Outcome::Reason::kStop, !tokens.empty() && tokens.back() == kEnd);
      EXPECT_EQ(scores, plain_scores());
    }
    EXPECT_EQ(tokens, expected);
  }

  std::map<int, float> plain_scores() const {
    std::map<int, float> expected;
    for (int position = request.scoring.first_position; position < std::ssize(request.prompt); ++position) {
      expected[position] = predict({request.prompt.begin(), request.prompt.begin() + position + 1}, {});
    }
    return expected;
  }
};

Request any_request(Choices& choose) {
  Request request{.prompt = choose.tokens(choose.within(1, kContext - 1)), .end_tokens = {kEnd}};
  if (!choose.one_in(4)) request.max_tokens = choose.within(0, 20);
  if (choose.one_in(4)) request.scoring.first_position = choose.within(0, kContext);
  if (choose.one_in(4)) request.one_by_one_from = choose.within(0, kContext);
  request.sampler.settings.presence_penalty = 1;
  request.sampler.penalty_window = choose.within(0, 8);
  return request;
}

TEST(Scheduler, GivesEachRequestWhatItWouldGetAlone) {
  EXPECT_TRUE(rc::check([](uint64_t seed) {
    Choices choose(seed);
    const int pages_per_sequence = ceil_div(kContext, kPageTokens);
    const StepLimits limits{.rows = choose.within(1, 70),
                            .outputs = choose.within(1, 6),
                            .sequences = choose.within(1, 6),
                            .pages = choose.within(pages_per_sequence, 4 * pages_per_sequence),
                            .pages_per_sequence = pages_per_sequence,
                            .adjustments = choose.within(8, 30)};
    Scheduler scheduler(limits);
    ScriptedBackend backend(limits, hashing_script);
    std::deque<Client> clients;
    while (clients.size() < 12 || !scheduler.idle()) {
      if (clients.size() < 12 && choose.one_in(4))
        clients.emplace_back(Client{any_request(choose)}).submit(scheduler);
      if (!clients.empty() && choose.one_in(40))
        clients[choose.within(0, clients.size() - 1)].events->cancel();
      const std::optional<Step> step = scheduler.next_step();
      if (step) backend.submit(*step);
      RC_ASSERT(scheduler.idle() || scheduler.steps_in_flight() > 0);
      const int may_stay = step ? choose.within(0, 1) : 0;
      while (scheduler.steps_in_flight() > may_stay) scheduler.finish_step(backend.collect());
    }
    for (const Client& client : clients) client.expect_plain_result();
    RC_ASSERT(scheduler.available_pages() == limits.pages);
    RC_ASSERT(!testing::Test::HasFailure());
  }));
}

constexpr StepLimits kRoomy{.rows = 8, .outputs = 2, .sequences = 2, .pages = 8, .pages_per_sequence = 4};

TEST(Scheduler, QueuesTheNextTokenBeforeItIsKnownAndAheadOfALongPrompt) {
  Scheduler scheduler(kRoomy);
  Client first{{.prompt = {5, 6}}};
  Client second{{.prompt = std::vector<Token>(50, 7)}};
  first.submit(scheduler);
  second.submit(scheduler);
  EXPECT_THAT(scheduler.next_step()->tokens, ElementsAre(5, 6, 7, 7, 7, 7, 7, 7));
  EXPECT_THAT(scheduler.next_step()->tokens, ElementsAre(sampled_by_previous_step(0), 7, 7, 7, 7, 7, 7, 7));
}

TEST(Scheduler, EvaluatesOneByOneFromTheAskedPosition) {
  Scheduler scheduler(kRoomy);
  Client client{{.prompt = std::vector<Token>(13, 1), .max_tokens = 0, .one_by_one_from = 10}};
  client.submit(scheduler);
  std::vector<size_t> rows;
  for (; const std::optional<Step> step = scheduler.next_step(); scheduler.finish_step({})) {
    rows.push_back(step->tokens.size());
  }
  EXPECT_THAT(rows, ElementsAre(8, 2, 1, 1, 1));
}

TEST(PagePool, NeverLendsAPageTwiceOrLosesOne) {
  EXPECT_TRUE(rc::check([](uint64_t seed) {
    Choices choose(seed);
    const int size = choose.within(1, 40);
    PagePool pool(size);
    std::vector<std::vector<PageId>> tables(4);
    for (int turn = 0; turn < 30; ++turn) {
      std::vector<PageId>& table = tables[choose.within(0, 3)];
      const std::vector<PageId> before = table;
      pool.resize(table, choose.within(0, table.size() + pool.free_pages()));
      RC_ASSERT(
          std::equal(table.begin(), table.begin() + std::min(table.size(), before.size()), before.begin()));

      std::vector<int> holders(size);
      for (const auto& held : tables) {
        for (const PageId page : held) RC_ASSERT(++holders.at(page) == 1);
      }
      RC_ASSERT(std::ranges::count(holders, 0) == pool.free_pages());
    }
  }));
}

TEST(PrefixCache, TakesTheLongestMatchAndEvictsTheOldest) {
  PrefixCache cache(3);
  const std::vector<std::vector<Token>> texts = {{1, 2, 3}, {4, 5, 6}, {4, 5, 7, 8}};
  for (const auto& text : texts) cache.release(cache.acquire({}, kPageTokens)->pages, text);

  EXPECT_EQ(cache.acquire(std::vector{4, 5, 7, 9}, 2 * kPageTokens)->cached_tokens, 3);
  EXPECT_FALSE(cache.acquire(texts[1], 2 * kPageTokens));
  EXPECT_EQ(cache.acquire(texts[1], kPageTokens)->cached_tokens, 3);
  EXPECT_EQ(cache.available_pages(), 0);
}

}  // namespace
}  // namespace ruddle
