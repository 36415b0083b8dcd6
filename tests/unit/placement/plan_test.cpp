#include <fmt/format.h>
#include <gmock/gmock.h>

#include <cmath>
#include <random>
#include <set>

#include "base/error.h"
#include "base/log.h"
#include "base/units.h"
#include "placement/device_choice.h"
#include "placement/op_placer.h"
#include "placement/plan.h"
#include "unit/engine/scripted_device.h"

namespace ruddle {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::ThrowsMessage;

class DeviceChoice : public testing::Test {
 protected:
  DeviceChoice() {
    set_log_sink([this](LogLevel, std::string_view line) { log.emplace_back(line); });
  }
  ~DeviceChoice() override { set_log_sink({}); }

  void add_card(const std::string& id, bool usable) {
    survey.candidates.push_back({{.id = id}, usable, usable ? "fine" : "no kernels for it"});
  }
  std::string choose(const DeviceOptions& options) {
    const auto is_enough = [this](const std::string&) { return one_card_is_enough; };
    return fmt::format("{}",
                       fmt::join(choose_device_ids(options, [this] { return survey; }, is_enough), ","));
  }

  gpu::GpuSurvey survey;
  bool one_card_is_enough = true;
  std::vector<std::string> log;
};

TEST_F(DeviceChoice, TakesTheCpuQuietlyWhereThereIsNoGpu) {
  EXPECT_EQ(choose({}), "cpu");
  EXPECT_THAT(log, IsEmpty());
  EXPECT_EQ(choose({.gpu_layers = 99}), "cpu");
  EXPECT_THAT(log, ElementsAre(HasSubstr("none was found")));
}

TEST_F(DeviceChoice, SaysWhyAGpuGoesUnused) {
  survey.problems = {"install the HIP runtime"};
  add_card("hip:0", false);
  EXPECT_EQ(choose({}), "cpu");
  EXPECT_THAT(
      log, ElementsAre("install the HIP runtime", HasSubstr("no kernels for it"), HasSubstr("on the CPU")));
}

TEST_F(DeviceChoice, ObeysOrRefusesFlags) {
  add_card("hip:1", true);
  add_card("hip:0", true);
  EXPECT_EQ(choose({}), "hip:1");
  EXPECT_EQ(choose({.gpu_layers = 28}), "hip:1");
  EXPECT_EQ(choose({.gpu_layers = 0}), "cpu");
  EXPECT_EQ(choose({.device = "ROCm0"}), "hip:0");
  EXPECT_THROW(choose({.device = "hip:0", .gpu_layers = 0}), Error);
  EXPECT_EQ(choose({.device = "hip:1/ROCm0,cpu"}), "hip:1,hip:0");
  for (const char* bad : {"hip:", "hip:0,hip:0", "hip:0,auto", "hip:0,"})
    EXPECT_THROW(choose({.device = bad}), Error) << bad;
}

TEST_F(DeviceChoice, TakesEveryDiscreteCardWhenTheBestIsNotEnough) {
  for (const char* id : {"hip:2", "hip:0", "hip:1"}) add_card(id, true);
  add_card("hip:3", false);
  survey.candidates[2].integrated = true;
  one_card_is_enough = false;
  EXPECT_EQ(choose({}), "hip:0,hip:2");
  EXPECT_THAT(log, ElementsAre(HasSubstr("not using hip:1"), HasSubstr("not using hip:3")));
}

// 4 GiB of weights, and 1 GiB of cache for each 8,192 tokens.
Plan plan_on(uint64_t free_bytes, const PlanOptions& options = {}, int trained_context = 131072) {
  ScriptedDevice device;
  device.description.free_bytes = free_bytes;
  device.weights_bytes = 4 * kGiB;
  device.token_bytes = 128 * kKiB;
  return make_plan({}, trained_context, device, options);
}

TEST(Plan, TheContextIsTheTrainedLengthUpToALimit) {
  EXPECT_EQ(plan_on(24 * kGiB).context, 32768);
  EXPECT_EQ(plan_on(24 * kGiB, {}, 2048).context, 2048);
  EXPECT_EQ(plan_on(24 * kGiB, {.context = 0}).context, 131072);
  EXPECT_THAT(plan_on(24 * kGiB, {.context = 4096}, 2048).notes, ElementsAre(HasSubstr("trained on")));
}

TEST(Plan, AnAutomaticContextShrinksToFitAndSaysSo) {
  const Plan plan = plan_on(6 * kGiB);
  EXPECT_EQ(plan.context, 12288);
  EXPECT_THAT(plan.notes, ElementsAre(HasSubstr("12288")));
  EXPECT_EQ(plan_on(24 * kGiB, {.vram_bytes = 5 * kGiB}).context, 8192);
}

TEST(Plan, WhatCannotFitIsRefusedWithTheNumbers) {
  EXPECT_THAT(
      [] { plan_on(5 * kGiB); },
      ThrowsMessage<Error>(AllOf(HasSubstr("needs 5.0 GiB"), HasSubstr("4.5 GiB"), HasSubstr("-c 4096"))));
  EXPECT_THAT([] { plan_on(6 * kGiB, {.context = 20000}); }, ThrowsMessage<Error>(HasSubstr("-c 12288")));
  EXPECT_THAT([] { plan_on(2 * kGiB, {.vram_bytes = 24 * kGiB}); },
              ThrowsMessage<Error>(HasSubstr("smaller model")));
}

// The same model, on a device that counts the bytes of each cache type.
Plan compressible_plan_on(uint64_t budget_bytes, PlanOptions options = {}, int head_size = 128) {
  class CountingDevice : public ScriptedDevice {
    Footprint footprint(const Program& program, const StepLimits& limits) const override {
      uint64_t page_bytes = 0;
      for (const CacheLayer& layer : program.cache_layers) {
        for (const CacheType type : {layer.key_type, layer.value_type})
          page_bytes += cached_vector_bytes(type, layer.head_size) * layer.kv_heads * kPageTokens;
      }
      return {4 * kGiB, page_bytes * limits.pages + 128 * kKiB * kPageTokens * limits.exact_pages, 0};
    }
  } device;
  device.description.free_bytes = 100 * kGiB;
  options.vram_bytes = budget_bytes;
  Program program;
  program.cache_layers.assign(32, {.kv_heads = 1024 / head_size, .head_size = head_size});
  return make_plan(program, 131072, device, options);
}

TEST(Plan, WithoutAContextTheCacheGoesToQ8AndThenTheContextShrinks) {
  const auto choice = [](uint64_t cache_mib) {
    const Plan plan = compressible_plan_on(4 * kGiB + cache_mib * kMiB);
    return fmt::format("{} {}", plan.cache_types.name(), plan.context);
  };
  EXPECT_EQ(choice(4096), "f16 32768");
  EXPECT_EQ(choice(4095), "q8_0 32768");
  EXPECT_EQ(choice(1040 + 84), "q8_0 16384");  // The exact pages take 84 MiB.
  EXPECT_EQ(choice(520 + 83), "q8_0/turbo4 8192");
}

TEST(Plan, AutomaticTypesFitAndNeverOverrideAFlag) {
  std::mt19937 random(1);
  const auto any_type = [&]() -> std::optional<CacheType> {
    if (random() % 2 == 0) return std::nullopt;
    return cache_formats()[random() % cache_formats().size()].type;
  };
  int planned = 0;
  for (int trial = 0; trial < 500; ++trial) {
    const uint64_t budget = 4 * kGiB + random() % 4096 * kMiB;
    const PlanOptions options{.context = 1 + random() % 65536, .cache = {any_type(), any_type()}};
    Plan plan;
    try {
      plan = compressible_plan_on(budget, options);
    } catch (const Error& error) {
      EXPECT_THAT(error.what(), HasSubstr("has a budget of"));
      continue;
    }
    ++planned;
    EXPECT_LE(plan.devices.front().footprint.total(), budget);
    EXPECT_EQ(plan.context, options.context);
    bool compressed_unasked = false;
    for (const auto& [asked, got] : {std::pair(options.cache.key_type, plan.cache_types.key),
                                     std::pair(options.cache.value_type, plan.cache_types.value)}) {
      EXPECT_TRUE(asked ? got == *asked : got != CacheType::kTurbo2);
      compressed_unasked |= !asked && is_compressed(got);
    }
    EXPECT_EQ(plan.notes.size(), compressed_unasked ? 1 : 0);
  }
  EXPECT_GT(planned, 200);
}

TEST(Plan, Turbo3TakesAtMost22PercentAtEveryHeadSize) {
  for (const int head_size : {64, 128, 256, 512}) {
    const Plan plan =
        compressible_plan_on(24 * kGiB, {.cache = {CacheType::kTurbo3, CacheType::kTurbo3}}, head_size);
    EXPECT_LE(plan.devices.front().footprint.cache_bytes, 0.22 * 4 * kGiB) << head_size;
    EXPECT_EQ(plan.limits.rows, head_size == 64 ? 384 : 512);
  }
}

// Five sliding layers to each global one, at 4 KiB a token each, on a device that counts every pool.
Plan local_plan_on(uint64_t budget_bytes, PlanOptions options, int window, int state_values = 0) {
  class PoolDevice : public ScriptedDevice {
    Footprint footprint(const Program& program, const StepLimits& limits) const override {
      uint64_t bytes = 0;
      for (const CacheLayer& layer : program.cache_layers)
        bytes += 4 * kKiB * kPageTokens * pages_in(home_pool(layer), limits);
      for (const StateLayer& layer : program.state_layers) bytes += layer.bytes() * limits.states;
      return {4 * kGiB, bytes, 0};
    }
  } device;
  device.description.free_bytes = 1000 * kGiB;
  options.vram_bytes = budget_bytes;
  options.cache.key_type = options.cache.value_type = CacheType::kF16;
  Program program;
  for (int layer = 1; layer <= 24; ++layer)
    program.cache_layers.push_back({.kv_heads = 8, .head_size = 128, .window = layer % 6 > 0 ? window : 0});
  if (state_values > 0) program.state_layers.push_back({.other_values = state_values});
  return make_plan(program, 131072, device, options);
}

TEST(Plan, WindowPagesNeverCostMoreThanTheWholeContextAndServeOneStreamAsARing) {
  std::mt19937 random(1);
  const auto up_to = [&](int most) { return 1 + static_cast<int>(random() % most); };
  int pooled = 0;
  for (int trial = 0; trial < 300; ++trial) {
    PlanOptions options{.context = up_to(8000), .micro_batch = up_to(600), .sequences = up_to(3)};
    const int window = up_to(3000);
    const Plan plan = local_plan_on(100 * kGiB, options, window);
    options.cache.window_pages = false;
    const Plan whole = local_plan_on(100 * kGiB, options, window);
    EXPECT_EQ(whole.limits.window_pages + whole.checkpoint_bytes, 0);
    const bool has_pool = plan.limits.window_pages > 0;
    EXPECT_EQ(plan.total().cache_bytes < whole.total().cache_bytes, has_pool);
    EXPECT_EQ(plan.checkpoint_bytes > 0, has_pool);
    EXPECT_EQ(plan.cache_layers.front().window, has_pool ? window : 0);
    if (!has_pool) continue;
    ++pooled;
    const int end = up_to(plan.context), first = std::max(end - plan.limits.rows, 0);
    Step::Sequence sequence{end - first, first, std::vector<PageId>(ceil_div(end, kPageTokens))};
    add_own_pages(sequence, plan.limits, 0);
    const auto seen = std::span(sequence.window_pages).subspan(std::max(first + 1 - window, 0) / kPageTokens);
    EXPECT_EQ(std::set(seen.begin(), seen.end()).size(), seen.size());
  }
  EXPECT_GT(pooled, 100);
}

TEST(Plan, SequencesThatNobodyAskedForGiveWayToLargeStates) {
  constexpr int kStateValues = 128 * kMiB / sizeof(float);
  PlanOptions options{.context = 8192, .sequences = 32, .may_reduce_sequences = true, .shared_context = true};
  // Without states the model takes 4.75 GiB.
  const auto sequences_in = [&](uint64_t mib) {
    const Plan plan = local_plan_on(4864 * kMiB + mib * kMiB, options, 0, kStateValues);
    EXPECT_EQ(plan.limits.states, plan.limits.sequences);
    EXPECT_EQ(plan.notes.size(), plan.limits.sequences < 32 ? 1 : 0);
    return plan.limits.sequences;
  };
  EXPECT_EQ(sequences_in(8000), 16);
  EXPECT_EQ(sequences_in(2000), 4);
  EXPECT_EQ(sequences_in(200), 1);
  options.may_reduce_sequences = false;
  EXPECT_EQ(sequences_in(8000), 32);
  EXPECT_THROW(sequences_in(2000), Error);
}

TEST(Plan, LongRopeFollowsTheContextThatWasPlanned) {
  const auto frequency_at = [](int context) {
    Program program;
    program.ropes.push_back({.frequencies = {1}, .long_frequencies = {0.25F}, .short_context = 4096});
    make_plan(program, 131072, ScriptedDevice(), {.context = context}).apply_to(program);
    return program.ropes[0].frequencies[0];
  };
  EXPECT_EQ(frequency_at(4096), 1);
  EXPECT_EQ(frequency_at(4097), 0.25F);
}

TEST(OpPlacer, KeepsEachCacheOnOneDeviceAndNgramsOnTheCpu) {
  Program program;
  program.ops = {{EmbedNgrams{}, 0},
                 {Attention{.cache_layer = 0}, 0},
                 {DeltaNet{.state_layer = 1}, 1},
                 {Attention{.cache_layer = 0}, 2},
                 {Project{}, 2},
                 {Attention{.cache_layer = 1}, 3, 0, true},
                 {Experts{.count = 4, .used = 1}, 3, 0, true}};
  const std::vector<DeviceInfo> devices(3);
  const OpPlacer placer(program, devices, {2, 2, 2}, {});
  ASSERT_EQ(placer.layers(), 3);
  Program placed = program;
  placer.place(placed, std::vector{0, 1, 1}, 3);
  std::vector<int> chosen;
  chosen.reserve(placed.ops.size());
  for (const Op& op : placed.ops) chosen.push_back(op.device);
  EXPECT_THAT(chosen, ElementsAre(2, 0, 1, 0, 1, 1, 1));
  EXPECT_NE(hosted_experts(placed.ops.back()), nullptr) << "--cpu-moe covers the prediction head";
}

TEST(KeyConditioning, FindsTheKeysBehindGatedQueriesAndShiftsNoneBesideASink) {
  constexpr int kHead = 64, kOutputs = 4 * kHead;  // A query, its gates, a key and a value.
  const std::vector<float> ones(kOutputs, 1);
  std::vector<float> bias(kOutputs);
  bias[kHead + 1] = 900;
  bias[2 * kHead + 5] = 300;
  const auto weight = [](const std::vector<float>& values, int rows) {
    return Weight{"", WeightType::kF32, rows, kOutputs / rows, std::as_bytes(std::span(values)).data()};
  };
  Program program{.cache_layers = {{.kv_heads = 1, .head_size = kHead}}, .ropes = {{}}};
  program.ops = {{Project{.segments = {{weight(ones, kOutputs), weight(bias, 1)}}}},
                 {RopeStore{.heads = 1, .gated = true}},
                 {Attention{}}};
  const auto conditioned = [&] {
    return CacheDesigner(program, {.widen_keys = false}).layers({CacheType::kTurbo3}, 1024).front();
  };
  EXPECT_THAT(conditioned().key_offsets, testing::ElementsAreArray(&bias[2 * kHead], kHead));
  EXPECT_GT(cache_candidates(program, {}).size(), 1);

  std::get<Attention>(program.ops.back().kind).sinks = Weight();
  const CacheLayer layer = conditioned();
  EXPECT_THAT(layer.key_offsets, IsEmpty());
  EXPECT_GT(layer.key_scales.at(5), 10 * layer.key_scales.at(0));
  EXPECT_EQ(cache_candidates(program, {}).size(), 1);
}

TEST(KeyConditioning, RemovesTheMeanOfTheTurnedBias) {
  constexpr int kContext = 1024;
  for (const auto pairing : {Rope::Pairing::kAdjacent, Rope::Pairing::kHalves}) {
    const KeyProfile profile{.head_size = 6,
                             .rope = {pairing, {0.004F, 0.0001F}, 1.5F},
                             .queries = {std::vector(6, 0.0), std::vector(6, 1.0)},
                             .keys = {{3, -2, 50, 70, -90, 0}, std::vector(6, 1.0)}};
    std::vector<float> expected = {0, 0, 0, 0, -90, 0};
    for (int pair = 0; pair < 2; ++pair) {
      const int a = pairing == Rope::Pairing::kAdjacent ? 2 * pair : pair;
      const int b = pairing == Rope::Pairing::kAdjacent ? a + 1 : a + 2;
      const double x = profile.keys.means[a], y = profile.keys.means[b];
      for (int position = 0; position < kContext; ++position) {
        const double angle = position * static_cast<double>(profile.rope.frequencies[pair]);
        expected[a] += 1.5 * (x * std::cos(angle) - y * std::sin(angle)) / kContext;
        expected[b] += 1.5 * (x * std::sin(angle) + y * std::cos(angle)) / kContext;
      }
    }
    EXPECT_THAT(condition_keys(profile, kContext).offsets,
                testing::Pointwise(testing::FloatNear(0.1F), expected));
  }
}

TEST(KeyConditioning, ScalesOutliersAndLeavesOtherKeysAlone) {
  const ChannelMoments even{std::vector(64, 0.0), std::vector(64, 1.0)};
  KeyProfile profile{.head_size = 64, .queries = even, .keys = even};
  EXPECT_THAT(condition_keys(profile, 4096).scales, IsEmpty());
  profile.keys.variances[5] = 10000;
  const std::vector<float> scales = condition_keys(profile, 4096).scales;
  EXPECT_FLOAT_EQ(scales.at(5) / scales.at(0), 10);
  for (const double broken : {0.0, double{NAN}, double{INFINITY}}) {
    profile.keys.variances.assign(64, broken);
    EXPECT_THAT(condition_keys(profile, 4096).scales, IsEmpty());
  }
}

TEST(Sizes, AreReadInPowersOf1024) {
  EXPECT_EQ(parse_bytes("24G"), 24 * kGiB);
  EXPECT_EQ(parse_bytes("7.5GiB"), 7680 * kMiB);
  EXPECT_EQ(parse_bytes("512mb"), 512 * kMiB);
  EXPECT_EQ(parse_bytes("4096"), 4096);
  for (const char* text : {"", "G", "-1G", "0", "1KM", "1e3", "nan", "99999999999T"}) {
    EXPECT_THROW(parse_bytes(text), Error) << text;
  }
}

}  // namespace
}  // namespace ruddle
