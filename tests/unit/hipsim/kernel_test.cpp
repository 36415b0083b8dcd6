// Real machine code under the simulator: correct kernels match the host, and faulty ones are caught.

#include <bit>
#include <cmath>

#include "kernels/expressions.h"
#include "simulator.h"

namespace hipsim_test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

class OnTarget : public Simulator, public testing::WithParamInterface<std::string> {
 protected:
  void SetUp() override {
    Simulator::SetUp();
    start(GetParam());
  }
  static unsigned lanes() { return GetParam().starts_with("gfx9") ? 64 : 32; }
};

class WithMatrixUnit : public OnTarget {};

std::string target_name(const testing::TestParamInfo<std::string>& info) { return info.param; }

INSTANTIATE_TEST_SUITE_P(Hipsim, OnTarget,
                         testing::Values("gfx906", "gfx90a", "gfx942", "gfx950", "gfx1031", "gfx1100",
                                         "gfx1151", "gfx1201"),
                         target_name);
INSTANTIATE_TEST_SUITE_P(Hipsim, WithMatrixUnit, testing::Values("gfx90a", "gfx942", "gfx1100", "gfx1201"),
                         target_name);

// Every triple of some edge values, then random ones.
Words expression_inputs(size_t cases) {
  constexpr uint32_t kEdges[] = {0, 1, 0x7f800000, 0x7fffffff, 0x80000000, 0xffff8000, 0xffffffff};
  Words inputs = random_words(3 * cases);
  size_t next = 0;
  for (const uint32_t a : kEdges) {
    for (const uint32_t b : kEdges) {
      for (const uint32_t c : kEdges) {
        for (const uint32_t value : {a, b, c}) inputs[next++] = value;
      }
    }
  }
  return inputs;
}

TEST_P(OnTarget, ExpressionsMatchTheHostBitForBit) {
  struct Group {
    std::string name;
    void (*compute)(uint32_t, uint32_t, uint32_t, Results);
  };
#define GROUP(name) Group{#name, name},
  constexpr unsigned kCases = 1000;
  const Words inputs = expression_inputs(kCases);
  for (const Group& group : {FOR_EACH_EXPRESSION_GROUP(GROUP)}) {
    Words expected(kCases * kMaxResults);
    for (size_t i = 0; i < kCases; ++i) {
      group.compute(inputs[3 * i], inputs[3 * i + 1], inputs[3 * i + 2], Results(&expected[i * kMaxResults]));
    }
    for (const auto& [unit, threads] : {std::pair{"vector_", 100U}, std::pair{"scalar_", 1U}}) {
      const Words actual =
          run(unit + group.name, blocks_of(kCases / threads, threads), inputs, expected.size());
      const size_t at = std::mismatch(actual.begin(), actual.end(), expected.begin()).first - actual.begin();
      if (at == actual.size()) continue;
      const uint32_t* input = &inputs[at / kMaxResults * 3];
      ADD_FAILURE() << unit << group.name << ", word " << at % kMaxResults << std::hex << " of " << input[0]
                    << ", " << input[1] << ", " << input[2] << ": " << actual[at] << ", not " << expected[at];
    }
  }
}

uint32_t permute_bytes(uint32_t high, uint32_t low, uint32_t selectors) {
  const auto bytes = std::bit_cast<std::array<int8_t, 8>>(uint64_t{high} << 32 | low);
  std::array<int8_t, 4> result{};
  for (int i = 0; i < 4; ++i) {
    const int selector = selectors >> 8 * i & 15;
    if (selector < 8) result[i] = bytes[selector];
    if (selector >= 8 && selector < 12) result[i] = bytes[2 * (selector - 8) + 1] >> 7;
    if (selector > 12) result[i] = -1;
  }
  return std::bit_cast<uint32_t>(result);
}

TEST_P(OnTarget, BuiltinsMatchTheirDefinitions) {
  const Words inputs = random_words(3 * 256);
  const Words results = run("builtins", blocks_of(1, 256), inputs, 256 * kBuiltins);
  for (int i = 0; i < 256; ++i) {
    const uint32_t a = inputs[3 * i];
    const uint32_t b = inputs[3 * i + 1];
    const uint32_t c = inputs[3 * i + 2];
    const uint32_t* row = &results[i * kBuiltins];
    ASSERT_EQ(row[kBytePermute], permute_bytes(a, b, c));
    uint32_t dot = c;
    for (int at = 0; at < 32; at += 8) dot += static_cast<int8_t>(a >> at) * static_cast<int8_t>(b >> at);
    ASSERT_EQ(row[kDot4], dot);
    const auto products = __builtin_convertvector(as_halves(a), Vector<double, 2>) *
                          __builtin_convertvector(as_halves(b), Vector<double, 2>);
    ASSERT_NEAR(std::bit_cast<float>(row[kDot2]), products.x + products.y + as_float(c), 1e-3);
    const double x = std::fabs(as_float(a));
    ASSERT_FLOAT_EQ(std::bit_cast<float>(row[kExp2]), std::exp2(-x / 8));
    ASSERT_FLOAT_EQ(std::bit_cast<float>(row[kLog2]), std::log2(x));
    ASSERT_FLOAT_EQ(std::bit_cast<float>(row[kReciprocal]), 1 / x);
    ASSERT_FLOAT_EQ(std::bit_cast<float>(row[kReciprocalRoot]), 1 / std::sqrt(x));
  }
}

TEST_P(OnTarget, ValuesMoveBetweenLanes) {
  const Words in = random_words(lanes());
  const Words results = run("lanes", blocks_of(1, lanes()), in, lanes() * kLaneMoves);
  uint32_t odd_below = 0;
  for (unsigned lane = 0; lane < lanes(); ++lane) {
    const unsigned row = lane / 16 * 16;
    const unsigned column = lane % 16;
    Words expected(kLaneMoves);
    expected[kQuadSwap] = in[lane] + in[lane ^ 1];
    expected[kRowShift] = column < 3 || column >= 12 ? 7 : in[lane - 3];  // the last bank is masked off
    expected[kRowRotate] = in[row + (column + 11) % 16];
    expected[kRowMirror] = in[row + 15 - column];
    expected[kSwizzleXor] = in[lane ^ 21];
    expected[kPermute] = in[lane * 7 % lanes()];
    expected[kFirstLane] = in[0] - in[19];
    expected[kRank] = odd_below;
    expected[kOtherRow] = in[lane ^ 17];
    odd_below += in[lane] & 1;
    ASSERT_EQ(Words(&results[lane * kLaneMoves], &results[lane * kLaneMoves] + kLaneMoves), expected) << lane;
  }
}

TEST_P(OnTarget, ThreadsAndBlocksAreNumberedInThreeDimensions) {
  Words expected(2 * 3 * 4 * 5 * 6 * 7);
  for (size_t i = 0; i < expected.size(); ++i) expected[i] = 3 * i;
  EXPECT_EQ(run("number_threads", {{2, 3, 4}, {5, 6, 7}}, {0}, expected.size()), expected);
}

TEST_P(OnTarget, AtomicsAddUpAcrossWavesAndBlocks) {
  const Words input = random_words(5 * 256);
  Words expected(16);
  for (const uint32_t word : input) ++expected[word % 16];
  EXPECT_EQ(run("histogram", blocks_of(5, 256), input, 16), expected);
}

TEST_P(OnTarget, ABallotCutTo32BitsGoesWrongOnlyAtWave64) {
  const Words odd(lanes(), 1);
  EXPECT_EQ(run("count_odd", blocks_of(1, lanes()), odd, 1)[0], lanes());
  EXPECT_EQ(run("count_odd", blocks_of(1, lanes()), odd, 1, 1)[0], 32);
}

TEST_P(WithMatrixUnit, OnlyTheFamilysLaneLayoutGivesTheProduct) {
  const Words input = random_words(128);
  const auto* bytes = reinterpret_cast<const int8_t*>(input.data());
  Words expected(512, 1);
  for (int i = 0; i < 512; ++i) {
    for (int k = 0; k < 16; ++k) expected[i] += bytes[i / 16 % 16 * 16 + k] * bytes[256 + i % 16 * 16 + k];
  }
  EXPECT_EQ(run("multiply", blocks_of(1, lanes()), input, 512), expected);
  EXPECT_NE(run("multiply", blocks_of(1, lanes()), input, 512, 1), expected);
}

TEST_F(Simulator, Rdna3OperandsMustRepeatInBothHalvesOfTheWave) {
  start("gfx1100");
  EXPECT_THAT(fault(kLaunchFailure, "multiply", blocks_of(1, 32), 512, 2),
              HasSubstr("must repeat lanes 0 to 15"));
}

TEST_P(OnTarget, LdsIsSharedAcrossABarrierOrWithinAWave) {
  const Words input = random_words(256);
  for (const int run_length : {32, 256}) {
    Words expected(256);
    for (int i = 0; i < 256; ++i) expected[i] = input[i ^ (run_length - 1)];
    EXPECT_EQ(run("reverse", blocks_of(1, 256, 1024), input, 256, run_length), expected);
  }
}

TEST_P(OnTarget, AMissingBarrierIsCaught) {
  EXPECT_THAT(fault(kLaunchFailure, "reverse_without_barrier", blocks_of(1, 256, 1024), 256),
              AllOf(HasSubstr("kernel reverse_without_barrier"), HasSubstr("`ds_"), HasSubstr("no barrier")));
}

TEST_P(OnTarget, FreshMemoryAndLdsHoldNans) {
  EXPECT_TRUE(std::isnan(std::bit_cast<float>(download(allocate(4), 1)[0])));
  EXPECT_TRUE(std::isnan(std::bit_cast<float>(run("read_fresh_lds", blocks_of(1, 1, 4), {0}, 1)[0])));
}

TEST_P(OnTarget, AnAccessPastAnAllocationIsCaughtAndTheErrorSticks) {
  const std::string place = lanes() == 64 ? "wave 0, lane 63" : "wave 1, lane 31";
  EXPECT_THAT(fault(kIllegalAddress, "copy", blocks_of(3, 64), 3 * 64 * 4, 1),
              AllOf(HasSubstr("kernel copy"), HasSubstr("_load_"), HasSubstr("block (2, 0, 0), " + place),
                    HasSubstr("offset 3072 from the 3072 bytes")));
  void* pointer = nullptr;
  EXPECT_EQ(hipMalloc(&pointer, 4), kIllegalAddress);
  EXPECT_EQ(hipStreamSynchronize(nullptr), kIllegalAddress);
}

TEST_P(OnTarget, AnAccessBeforeAnAllocationIsCaught) {
  EXPECT_THAT(fault(kIllegalAddress, "copy", blocks_of(1, 8), 32, -1),
              AllOf(HasSubstr("lane 0"), HasSubstr("offset -16")));
}

TEST_P(OnTarget, AnAccessPastTheLaunchsLdsIsCaught) {
  EXPECT_THAT(fault(kIllegalAddress, "read_fresh_lds", blocks_of(1, 8, 30), 8),
              AllOf(HasSubstr("lane 7"), HasSubstr("LDS address 28")));
}

TEST_P(OnTarget, BlocksMayWriteNeighbouringBytesButNotTheSameOne) {
  EXPECT_EQ(run("write_byte", blocks_of(4, 1), {0}, 1, 1)[0], 0x03020100);
  EXPECT_THAT(fault(kLaunchFailure, "write_byte", blocks_of(4, 1), 1, 2), HasSubstr("race between blocks"));
}

TEST_F(Simulator, ABlockMayNotWriteWhatAnotherReads) {
  start("gfx1201");
  void* buffer = upload(random_words(12));
  ASSERT_EQ(launch("copy", blocks_of(2, 1), {buffer, buffer, 1}), 0);
  EXPECT_EQ(hipStreamSynchronize(nullptr), kLaunchFailure);
}

TEST_P(OnTarget, TheLastBlockMayReadWhatTheOthersReleased) {
  const Words input = random_words(6 * 128);
  Words expected(1 + 128);
  for (size_t i = 0; i < input.size(); ++i) expected[1 + i % 128] += input[i];
  expected.insert(expected.end(), input.begin(), input.end());
  EXPECT_EQ(run("sum_by_last_block", blocks_of(6, 128), input, expected.size(), kFenced), expected);
}

TEST_P(OnTarget, AMissingAcquireIsCaught) {
  EXPECT_THAT(fault(kLaunchFailure, "sum_by_last_block", blocks_of(6, 128), 1000, kNoAcquire),
              HasSubstr("no device-scope acquire"));
}

// On the older gfx9 cards a release is no more than a wait, which other code brings about too.
TEST_F(Simulator, AMissingReleaseIsCaught) {
  for (const auto& [target, handover] : {std::pair{"gfx942", kNoRelease},
                                         {"gfx1031", kNoRelease},
                                         {"gfx1100", kOnlyOneWaveReleases},
                                         {"gfx1201", kNoRelease},
                                         {"gfx1201", kOnlyOneWaveReleases}}) {
    start(target);
    EXPECT_THAT(fault(kLaunchFailure, "sum_by_last_block", blocks_of(6, 128), 1000, handover),
                HasSubstr("no device-scope release"))
        << target;
  }
}

TEST_F(Simulator, AWaveThatWaitsForEverIsStopped) {
  set("HIPSIM_BRANCH_LIMIT", "1000");
  start("gfx1100");
  EXPECT_THAT(fault(702, "wait_for_flag", blocks_of(1, 1), 1), HasSubstr("loop for ever"));
}

TEST_P(OnTarget, AnUnknownInstructionStopsTheKernel) {
  EXPECT_THAT(fault(kLaunchFailure, "unsimulated_instruction", blocks_of(1, 1), 1),
              HasSubstr("unknown instruction v_lerp_u8"));
}

}  // namespace
}  // namespace hipsim_test
