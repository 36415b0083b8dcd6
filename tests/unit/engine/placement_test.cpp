#include <gmock/gmock.h>

#include "base/error.h"
#include "base/log.h"
#include "base/units.h"
#include "placement/device_choice.h"
#include "placement/plan.h"
#include "scripted_device.h"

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
    return choose_device_id(options, 28, [this] { return survey; });
  }

  gpu::GpuSurvey survey;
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
  EXPECT_THROW(choose({.gpu_layers = 27}), Error);
  EXPECT_THROW(choose({.device = "hip:0", .gpu_layers = 0}), Error);
  EXPECT_THROW(choose({.device = "hip:0,hip:1"}), Error);
  EXPECT_THROW(choose({.device = "hip:"}), Error);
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
