// The engine on real devices, with a tiny random model. RUDDLE_TEST_DEVICE names one to use instead of the
// host's.
#include <gmock/gmock.h>

#include <cmath>
#include <cstdlib>
#include <latch>

#include "backends/harness/random_data.h"
#include "engine/engine.h"
#include "placement/device_choice.h"
#include "unit/scratch.h"

namespace ruddle {
namespace {

using testing::FloatNear;
using testing::Pointwise;

constexpr int kVocabulary = 67;
constexpr int kContext = 5 * kPageTokens;

// The second layer's keys depend on what the first one saw.
Program tiny_model(harness::RandomData& random) {
  constexpr int kWidth = 64, kLayers = 2;
  Program program;
  const BufferId state = program.add_buffer("state", kWidth);
  const BufferId qkv = program.add_buffer("qkv", 3 * kWidth);
  const BufferId attended = program.add_buffer("attended", kWidth);
  const BufferId selected = program.add_buffer("selected", kWidth, Buffer::Rows::kOutputs);
  const BufferId logits = program.add_buffer("logits", kVocabulary, Buffer::Rows::kOutputs);
  program.ropes.push_back({Rope::Pairing::kHalves});
  for (int pair = 0; pair < kWidth / 2; ++pair) program.ropes[0].frequencies.push_back(std::pow(0.75F, pair));

  const auto add = [&](auto op) { program.ops.push_back({std::move(op)}); };
  const auto matrix = [&](int rows) { return random.matrix(WeightType::kF16, rows, kWidth); };
  add(Embed{random.weight(WeightType::kF16, kVocabulary, kWidth, 1), state});
  for (int layer = 0; layer < kLayers; ++layer) {
    program.cache_layers.push_back({1, kWidth});
    add(Project{state, random.norm(kWidth), {{matrix(3 * kWidth)}}, qkv});
    add(RopeStore{.qkv = qkv, .heads = 1, .cache_layer = layer});
    add(Attention{.query = qkv, .heads = 1, .cache_layer = layer, .scale = 0.25F, .out = attended});
    add(Project{.in = attended, .segments = {{matrix(kWidth)}}, .out = state, .add_to_out = true});
  }
  add(SelectOutputs{state, selected});
  add(Project{selected, random.norm(kWidth), {{matrix(kVocabulary)}}, logits});
  add(Sample{logits, kVocabulary});
  return program;
}

struct Answer {
  std::vector<Token> tokens;
  Outcome outcome;
};

Answer read_answer(Reply reply) {
  for (Answer answer;;) {
    const Event event = reply.next();
    if (event.token) answer.tokens.push_back(*event.token);
    if (event.outcome) return {answer.tokens, *event.outcome};
  }
}

class OnRealDevices : public testing::TestWithParam<std::tuple<std::string, CacheType>> {
 protected:
  // Also gives `loaded` the type.
  Plan plan_for(CacheType type) {
    Plan plan = make_plan(program, kContext, *device,
                          {.micro_batch = 64, .sequences = 3, .shared_context = true, .cache = {type, type}});
    loaded = program;
    loaded.cache_layers = plan.cache_layers;
    return plan;
  }

  Engine& restart(const std::optional<Path>& cache_folder = {}, CacheType type = std::get<1>(GetParam())) {
    engine.reset();
    const Plan plan = plan_for(type);
    EngineOptions options;
    if (cache_folder) options.prefix_store = PrefixStoreOptions{*cache_folder};
    return engine.emplace(loaded, *device, plan, nullptr, options);
  }

  std::vector<Token> any_tokens(int count) {
    std::vector<Token> tokens(count);
    for (Token& token : tokens) token = random.below(kVocabulary);
    return tokens;
  }

  std::vector<float> logits_after(const std::vector<Token>& prompt, int expected_cached_tokens) {
    std::vector<float> last;
    const auto keep = [&](int, std::span<const float> logits) { last.assign(logits.begin(), logits.end()); };
    const Scoring scoring{static_cast<int>(prompt.size()) - 1, keep};
    EXPECT_EQ(engine->submit({.prompt = prompt, .max_tokens = 0, .scoring = scoring}).wait().cached_tokens,
              expected_cached_tokens);
    return last;
  }

  // Other devices round differently for different numbers of rows.
  bool is_reference() const { return std::get<0>(GetParam()) == "reference"; }

  harness::RandomData random{1};
  Program program = tiny_model(random);
  Program loaded;
  std::unique_ptr<Device> device =
      open_device({.device = std::get<0>(GetParam()), .threads = 1, .self_test = false});
  ScratchFolder folder;
  std::optional<Engine> engine;
};

std::vector<std::string> devices() {
  const char* named = std::getenv("RUDDLE_TEST_DEVICE");
  return named != nullptr ? std::vector<std::string>{named} : std::vector<std::string>{"reference", "cpu"};
}

std::vector<CacheType> cache_types() {
  std::vector<CacheType> types;
  for (const CacheFormat& format : cache_formats()) types.push_back(format.type);
  return types;
}

INSTANTIATE_TEST_SUITE_P(Each, OnRealDevices,
                         testing::Combine(testing::ValuesIn(devices()), testing::ValuesIn(cache_types())),
                         [](const auto& each) {
                           const std::string& id = std::get<0>(each.param);
                           return id.substr(0, id.find(':')) + "_" +
                                  std::string(cache_format(std::get<1>(each.param)).name);
                         });

TEST_P(OnRealDevices, ASavedPrefixIsRestoredAndContinued) {
  std::vector<Token> prompt = any_tokens(4 * kPageTokens - 2);
  for (const Token token :
       read_answer(restart(folder.path()).submit({.prompt = prompt, .max_tokens = 3})).tokens) {
    prompt.push_back(token);
  }
  for (const Token token : any_tokens(5)) prompt.push_back(token);
  const std::vector<float> from_memory = logits_after(prompt, 4 * kPageTokens);

  restart(folder.path());
  EXPECT_EQ(logits_after(prompt, 4 * kPageTokens), from_memory);
  restart();
  EXPECT_THAT(logits_after(prompt, 0), Pointwise(FloatNear(is_reference() ? 0 : 0.05), from_memory));
}

TEST_P(OnRealDevices, PagesOfOtherWeightsOrAnotherTypeAreNotRestored) {
  const std::vector<Token> prompt = any_tokens(40);
  restart(folder.path());
  logits_after(prompt, 0);
  restart(folder.path(), std::get<1>(GetParam()) == CacheType::kQ4 ? CacheType::kTurbo4 : CacheType::kQ4);
  logits_after(prompt, 0);
  Weight& table = std::get<Embed>(program.ops[0].kind).table;
  table.data = random.weight(table.type, table.rows, table.columns, 1).data;
  restart(folder.path());
  logits_after(prompt, 0);
}

// Each row reads the token before it, and the mask allows only one.
TEST_P(OnRealDevices, AStepThatStartsEarlyIsSampledUnderItsLateMask) {
  const auto logits_of = [&](bool early) {
    const Plan plan = plan_for(std::get<1>(GetParam()));
    const std::unique_ptr<Backend> backend = load_backend(loaded, *device, plan);
    std::vector<std::vector<float>> logits;
    const auto collect = [&](Token expected) {
      const StepResult result = backend->collect();
      EXPECT_EQ(result.outputs.at(0).token, expected);
      logits.push_back(result.outputs.at(0).logits);
    };
    for (int position = 0; position < 4; ++position) {
      Step step{.tokens = {position == 0 ? 1 : sampled_by_previous_step(0)},
                .sequences = {{.rows = 1, .first_position = position, .pages = {0}}},
                .outputs = {{.wants_logits = true}}};
      if (early) backend->start_early(step);
      if (position > 0) collect(position + 9);
      step.outputs[0].token_mask = {1U << (position + 10)};
      backend->submit(step);
    }
    collect(13);
    return logits;
  };
  EXPECT_EQ(logits_of(true), logits_of(false));
}

TEST_P(OnRealDevices, RequestsThatFillTheContextTogetherEachFinish) {
  std::vector<Request> requests(2);
  for (Request& request : requests)
    request = {.prompt = any_tokens(10), .max_tokens = 300, .sampler = {{.temperature = 1}, random.bits()}};
  restart();
  // The first holds the engine up until the second has arrived.
  std::latch both_submitted(1);
  Request first = requests[0];
  first.scoring = {9, [&](int, std::span<const float>) { both_submitted.wait(); }};
  std::vector<Reply> replies;
  for (const Request& request : {first, requests[1]}) replies.push_back(engine->submit(request));
  both_submitted.count_down();

  std::vector<Answer> answers;
  answers.reserve(replies.size());
  for (Reply& reply : replies) answers.push_back(read_answer(std::move(reply)));
  EXPECT_GT(engine->metrics().preemptions, 0);
  for (size_t i = 0; i < answers.size(); ++i) {
    EXPECT_EQ(answers[i].outcome.reason, Outcome::Reason::kLength);
    EXPECT_EQ(answers[i].tokens.size(), kContext - 10);
    if (is_reference()) EXPECT_EQ(read_answer(restart().submit(requests[i])).tokens, answers[i].tokens);
  }
}

}  // namespace
}  // namespace ruddle
