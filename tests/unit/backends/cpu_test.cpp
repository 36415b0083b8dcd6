#include <gmock/gmock.h>
#include <rapidcheck.h>
#include <sys/mman.h>

#include <cmath>
#include <cstring>

#include "backends/cpu/cpu_device.h"
#include "backends/cpu/sampler.h"
#include "backends/harness/comparison.h"
#include "backends/reference/reference_sampler.h"
#include "base/error.h"
#include "base/system_files.h"
#include "base/system_memory.h"
#include "base/units.h"

namespace ruddle {
namespace {

using namespace harness;

void expect_passes(const CpuOptions& options, Level level, const char* filter) {
  const auto device = open_cpu_device(options);
  for (const Check& check : list_checks(level, filter)) {
    EXPECT_EQ(run_check(check, *device), std::nullopt) << check.name;
  }
}

class CpuKernels : public testing::TestWithParam<std::string> {
 protected:
  // One Project of all-ones rows, except for the first value.
  static std::vector<float> project(const Weight& weight, int rows, float first_value) {
    const Program program{.buffers = {{"in", weight.columns}, {"out", weight.rows}},
                          .ops = {{Project{.segments = {{weight}}, .out = 1}}}};
    const auto device = open_cpu_device({1, GetParam()});
    const auto backend = device->load(program, plain_limits(rows));
    std::vector<float> in(static_cast<size_t>(rows) * weight.columns, 1);
    in[0] = first_value;
    backend->write_buffer(0, in);
    backend->run(plain_step(rows));
    return backend->read_buffer(1, rows);
  }
};

INSTANTIATE_TEST_SUITE_P(EachInstructionSet, CpuKernels, testing::ValuesIn(cpu_instruction_sets()));

TEST_P(CpuKernels, MatchTheReference) { expect_passes({3, GetParam()}, Level::kStandard, ""); }

TEST_P(CpuKernels, PassANanOnToItsOwnRowOnly) {
  RandomData random(1);
  for (const WeightFormat& format : weight_formats()) {
    for (const int rows : {2, 20}) {
      const std::vector<float> out = project(random.matrix(format.type, 3, 256), rows, std::nanf(""));
      for (size_t i = 0; i < out.size(); ++i) EXPECT_EQ(std::isnan(out[i]), i < 3) << format.name;
    }
  }
}

// A mapped file can end with a tensor's last byte.
TEST_P(CpuKernels, ReadNothingPastATensor) {
  constexpr size_t kHalf = 64 * kKiB;
  const ReservedMemory memory(2 * kHalf);
  ASSERT_EQ(mprotect(memory.data() + kHalf, kHalf, PROT_NONE), 0);
  RandomData random(1);
  for (const WeightFormat& format : weight_formats()) {
    const Weight weight = random.matrix(format.type, 5, 3 * format.block_weights);
    Weight at_the_end = weight;
    at_the_end.data = static_cast<std::byte*>(
        std::memcpy(memory.data() + kHalf - weight.bytes(), weight.data, weight.bytes()));
    for (const int rows : {1, 20})
      EXPECT_EQ(project(at_the_end, rows, 1), project(weight, rows, 1)) << format.name;
  }
}

TEST(CpuDevice, MatchesTheReferenceOnAnyNumberOfThreads) {
  for (const int threads : {1, 16}) {
    for (const char* filter :
         {"model", "skewed", "per-head F16", "route ties", "@2500", "@4090", "window=1500"}) {
      expect_passes({.threads = threads}, Level::kStandard, filter);
    }
  }
}

TEST(CpuDevice, RefusesAnUnknownInstructionSet) {
  EXPECT_THAT([] { open_cpu_device({.instruction_set = "mmx"}); },
              testing::ThrowsMessage<Error>(testing::ContainsRegex("'mmx'.*portable")));
}

TEST(CpuDevice, LeavesUnusedCachePagesOutOfMemory) {
  const auto resident = [] {
    return labelled_number(read_system_file("/proc/self/status"), "VmRSS:").value() * kKiB;
  };
  const Program program{{{"qkv", 24 * 128}}, {{8, 128}}, {{}}, {{RopeStore{.heads = 8}}}};
  const StepLimits limits{.pages = 4096};
  const auto device = open_cpu_device();
  EXPECT_EQ(device->footprint(program, limits).cache_bytes, 512 * kMiB);
  const uint64_t before = resident();
  const auto backend = device->load(program, limits);
  backend->run(plain_step(1));
  EXPECT_LT(resident(), before + 100 * kMiB);
}

TEST(CpuSampler, PicksTheReferencesTokenWithAnySettings) {
  cpu::Sampler sampler(cpu::portable::kKernels);
  EXPECT_TRUE(rc::check([&](uint64_t seed) {
    RandomData random(seed);
    const std::vector<float> logits = random.normals(*rc::gen::inRange(1, 3000), random.uniform(0, 40));
    const SamplingSettings settings{.temperature = *rc::gen::element(0.0F, 1e-6F, 0.7F, 4.0F),
                                    .top_k = *rc::gen::element(0, 1, 7, 47, 500),
                                    .top_p = *rc::gen::element(1.0F, random.uniform(0, 1)),
                                    .min_p = *rc::gen::element(0.0F, random.uniform(0, 0.3F))};
    const uint64_t draw_key = random.bits();
    RC_ASSERT(sampler.pick(logits, settings, draw_key) == reference_sample(logits, settings, draw_key));
  }));
}

}  // namespace
}  // namespace ruddle
