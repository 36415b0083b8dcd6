// The oracle against values worked out without it.
#include <gmock/gmock.h>

#include <cmath>
#include <limits>
#include <numbers>

#include "backends/harness/comparison.h"
#include "backends/reference/reference_device.h"
#include "backends/reference/reference_sampler.h"

namespace ruddle {
namespace {

using testing::ElementsAre;
using testing::FloatNear;
using testing::Pointwise;

constexpr float kInfinity = std::numeric_limits<float>::infinity();

Weight f32_weight(const std::vector<float>& values, int rows) {
  return {"weight", WeightType::kF32, rows, static_cast<int>(values.size()) / rows,
          reinterpret_cast<const std::byte*>(values.data())};
}

// Runs a Program from its first buffer to its last.
std::vector<float> evaluate(const Program& program, int rows, const std::vector<float>& in) {
  const auto device = open_reference_device();
  const auto backend = device->load(program, harness::plain_limits(rows));
  backend->write_buffer(0, in);
  backend->run(harness::plain_step(rows));
  return backend->read_buffer(static_cast<BufferId>(program.buffers.size()) - 1, rows);
}

auto near(const std::vector<float>& expected) { return Pointwise(FloatNear(1e-5F), expected); }

TEST(Reference, NormsProjectsAndAdds) {
  const std::vector<float> norm = {5, 10}, first = {1, 2, 3, 4}, second = {-1, 1}, bias = {100};
  Program program{.buffers = {{"in", 2}, {"out", 3}}};
  const Project op{0,
                   RmsNorm{f32_weight(norm, 1)},
                   {{f32_weight(first, 2)}, {f32_weight(second, 1), f32_weight(bias, 1)}},
                   1,
                   true};
  program.ops = {{op}, {op}};
  // (1, 7) has a root mean square of 5, and so becomes (1, 14).
  EXPECT_THAT(evaluate(program, 1, {1, 7}), near({2 * 29, 2 * 59, 2 * 113}));
}

TEST(Reference, GatesWithSilu) {
  const std::vector<float> gate = {std::log(3.0F)}, up = {8};
  Program program{.buffers = {{"in", 1}, {"out", 1}}};
  program.ops = {{GatedProject{0, std::nullopt, f32_weight(gate, 1), f32_weight(up, 1), 1}}};
  EXPECT_THAT(evaluate(program, 1, {1}), near({0.75F * gate[0] * 8}));
}

TEST(Reference, TurnsTheChosenPairs) {
  const auto query_at_position_1 = [](Rope::Pairing pairing) {
    constexpr float kPi = std::numbers::pi_v<float>;
    const Program program{{{"qkv", 15}}, {{1, 5}}, {{pairing, {kPi / 2, kPi}, 2}}, {{RopeStore{.heads = 1}}}};
    std::vector<float> qkv(30);
    for (int i = 0; i < 5; ++i) qkv[15 + i] = static_cast<float>(i + 1);
    qkv = evaluate(program, 2, qkv);
    return std::vector(qkv.begin() + 15, qkv.begin() + 20);
  };
  EXPECT_THAT(query_at_position_1(Rope::Pairing::kAdjacent), near({-4, 2, -6, -8, 5}));
  EXPECT_THAT(query_at_position_1(Rope::Pairing::kHalves), near({-6, -4, 2, -8, 5}));
}

TEST(Reference, AttendsCausallyWithinTheWindow) {
  const auto attend = [](int window) {
    const Attention op{.heads = 1, .scale = std::log(2.0F), .window = window, .out = 1};
    const Program program{{{"qkv", 3}, {"out", 1}}, {{1, 1}}, {{}}, {{RopeStore{.heads = 1}}, {op}}};
    return evaluate(program, 3, {1, 0, 21, 1, 1, 42, 1, 2, 84});  // The positions weigh 1, 2 and 4.
  };
  EXPECT_THAT(attend(0), near({21, 35, 63}));
  EXPECT_THAT(attend(2), near({21, 35, 70}));
}

// How often each token is drawn, when the logits stand for these probabilities.
std::vector<float> frequencies(const std::vector<float>& probabilities, const SamplingSettings& settings) {
  constexpr int kDraws = 40000;
  std::vector<float> logits;
  logits.reserve(probabilities.size());
  for (const float probability : probabilities) logits.push_back(std::log(probability) + 30);
  harness::RandomData random(1);
  std::vector<float> shares(logits.size());
  for (int draw = 0; draw < kDraws; ++draw)
    shares.at(reference_sample(logits, settings, random.bits())) += 1.0F / kDraws;
  return shares;
}

// Within four standard errors, and never a token without weight.
void expect_in_proportion(const std::vector<float>& shares, const std::vector<float>& weights) {
  float total = 0;
  for (const float weight : weights) total += weight;
  for (size_t i = 0; i < weights.size(); ++i)
    EXPECT_NEAR(shares[i], weights[i] / total, weights[i] > 0 ? 0.01 : 0) << i;
}

const std::vector<float> kProbabilities = {0.1F, 0.4F, 0.05F, 0.3F, 0.15F, 0};

TEST(ReferenceSampler, DrawsFromTheTemperedDistribution) {
  expect_in_proportion(frequencies(kProbabilities, {.temperature = 1}), kProbabilities);
  expect_in_proportion(frequencies(kProbabilities, {.temperature = 0.5F}), {100, 1600, 25, 900, 225, 0});
}

TEST(ReferenceSampler, AppliesEachFilter) {
  expect_in_proportion(frequencies(kProbabilities, {.temperature = 1, .top_k = 2}), {0, 4, 0, 3, 0, 0});
  expect_in_proportion(frequencies(kProbabilities, {.temperature = 1, .top_p = 0.75F}),
                       {0, 40, 0, 30, 15, 0});
  expect_in_proportion(frequencies(kProbabilities, {.temperature = 1, .min_p = 0.2F}),
                       {10, 40, 0, 30, 15, 0});
}

TEST(ReferenceSampler, FiltersInOrderAndBeforeTheTemperature) {
  // Two tokens hold 0.7 of the 0.85 that top-k leaves.
  expect_in_proportion(frequencies(kProbabilities, {.temperature = 1, .top_k = 3, .top_p = 0.75F}),
                       {0, 4, 0, 3, 0, 0});
  expect_in_proportion(frequencies(kProbabilities, {.temperature = 0.5F, .top_p = 0.75F}),
                       {0, 1600, 0, 900, 225, 0});
}

TEST(ReferenceSampler, KeepsTiesAtAFiltersEdge) {
  expect_in_proportion(frequencies({0.2F, 0.5F, 0.2F, 0.1F}, {.temperature = 1, .top_k = 2}), {2, 5, 2, 0});
  EXPECT_EQ(reference_sample(std::vector<float>{1, 3, 3}, {}, 0), 1);
}

TEST(ReferenceSampler, NeverPicksFromBrokenLogits) {
  for (const std::vector<float>& logits :
       {std::vector{1.0F, std::nanf("")}, {1, kInfinity}, {-kInfinity, -kInfinity}}) {
    EXPECT_EQ(reference_sample(logits, {}, 0), kBrokenLogits);
    EXPECT_EQ(reference_sample(logits, {.temperature = 1}, 0), kBrokenLogits);
  }
}

TEST(Reference, PenalizesAndBansBeforePicking) {
  const Program program{.buffers = {{"logits", 4, Buffer::Rows::kOutputs}}, .ops = {{Sample{0, 3}}}};
  const auto device = open_reference_device();
  const auto backend = device->load(program, {});
  const auto pick = [&](Step::Output output) {
    Step step = harness::plain_step(1);
    output.wants_logits = true;
    step.outputs = {std::move(output)};
    backend->write_buffer(0, std::vector<float>{6, 4, 1, 99});
    const StepResult::Output result = backend->run(step).outputs.at(0);
    EXPECT_THAT(result.logits, ElementsAre(6, 4, 1, 99));
    return result.token;
  };
  EXPECT_EQ(pick({}), 0);
  EXPECT_EQ(pick({.adjustments = {{0, 0, -kInfinity}, {2, 0, 3.5F}}}), 2);
  EXPECT_EQ(pick({.sampling = {.repeat_penalty = 1.4F}, .adjustments = {{0, 3, 0}}}), 0);
  EXPECT_EQ(pick({.sampling = {.repeat_penalty = 1.6F}, .adjustments = {{0, 3, 0}}}), 1);
  EXPECT_EQ(pick({.sampling = {.frequency_penalty = 1.5F}, .adjustments = {{0, 1, 0}}}), 0);
  EXPECT_EQ(
      pick({.sampling = {.frequency_penalty = 1.5F}, .adjustments = {{0, 1, 0}}, .penalize_row_token = true}),
      1);
  EXPECT_EQ(pick({.sampling = {.presence_penalty = 3}, .penalize_row_token = true}), 1);
  EXPECT_EQ(pick({.adjustments = {{0, 0, 50}}, .token_mask = {0b1110}}), 1);
  EXPECT_EQ(pick({.sampling = {.temperature = 1, .top_k = 1}, .token_mask = {0b100}}), 2);
  EXPECT_EQ(pick({.token_mask = {0b1000}}), kBrokenLogits);
}

TEST(Reference, ScoresTokensByTheModelsOwnDistribution) {
  const Program program{.buffers = {{"logits", 6, Buffer::Rows::kOutputs}}, .ops = {{Sample{0, 5}}}};
  const auto device = open_reference_device();
  const auto backend = device->load(program, {});
  std::vector<float> logits = {0.2F, 0.5F, 0.2F, 0, 0.1F, 9};
  for (float& logit : logits) logit = std::log(logit) + 7;
  backend->write_buffer(0, logits);
  Step step = harness::plain_step(1);
  step.outputs = {{.adjustments = {{4, 0, 1}},
                   .token_mask = {0b10101},
                   .wants_log_probabilities = true,
                   .alternatives = 5}};

  const StepResult::Output result = backend->run(step).outputs.at(0);
  EXPECT_EQ(result.token, 4);
  EXPECT_NEAR(result.log_probability, std::log(0.1), 1e-5);
  const auto is = [](Token token, float probability) {
    return testing::FieldsAre(token, testing::FloatNear(std::log(probability), 1e-5F));
  };
  EXPECT_THAT(result.alternatives, ElementsAre(is(1, 0.5F), is(0, 0.2F), is(2, 0.2F), is(4, 0.1F)));
}

}  // namespace
}  // namespace ruddle
