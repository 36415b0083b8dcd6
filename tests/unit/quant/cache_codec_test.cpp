#include "quant/cache_codec.h"

#include <fmt/core.h>
#include <gmock/gmock.h>
#include <rapidcheck.h>

#include <cmath>
#include <numeric>
#include <random>

namespace ruddle {
namespace {

using enum CacheType;
using Head = std::vector<float>;

constexpr CacheType kCompressedTypes[] = {kQ8, kQ4, kTurbo4, kTurbo3, kTurbo2};

// For a unit Gaussian, from J. Max, "Quantizing for minimum distortion" (1960).
struct LloydMax {
  CacheType type;
  double distortion;
  std::vector<double> positive_levels;
};
const LloydMax kLloydMax[] = {
    {kTurbo2, 0.1175, {0.4528, 1.510}},
    {kTurbo3, 0.0345, {0.2451, 0.7560, 1.344, 2.152}},
    {kTurbo4, 0.0095, {0.1284, 0.3881, 0.6568, 0.9424, 1.256, 1.618, 2.069, 2.733}}};

Head gaussian_head(int size, std::mt19937& random, float deviation = 1) {
  std::normal_distribution<float> normal(0, deviation);
  Head head(size);
  for (float& value : head) value = normal(random);
  return head;
}

Head any_head(int size) {
  std::mt19937 random(*rc::gen::arbitrary<uint32_t>());
  return gaussian_head(size, random, *rc::gen::element(0.01F, 1.0F, 300.0F));
}

int any_size() { return *rc::gen::elementOf(std::vector(std::begin(kHeadSizes), std::end(kHeadSizes))); }

double dot(const Head& a, const Head& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0, std::plus(), std::multiplies<double>());
}

double relative_squared_error(const Head& actual, const Head& expected) {
  double errors = 0, squares = 0;
  for (const float *a = actual.data(), *b = expected.data(), *end = a + actual.size(); a != end; ++a, ++b) {
    errors += double{*a - *b} * (*a - *b);
    squares += double{*b} * *b;
  }
  return errors / squares;
}

Head rotated(Head head) {
  rotate_head(head);
  return head;
}

Head stored_and_read(CacheType type, Head head) {
  std::vector<std::byte> stored(cached_vector_bytes(type, static_cast<int>(head.size())));
  encode_head(type, head, stored.data());
  decode_head(type, stored.data(), head);
  return head;
}

TEST(CacheCodebook, HasThePublishedLevelsToTheNearestByte) {
  for (const auto& [type, distortion, positive] : kLloydMax) {
    const Codebook& derived = codebook(type);
    const size_t half = positive.size();
    const double step = positive.back() / 127;
    ASSERT_EQ(derived.levels.size(), 2 * half);
    EXPECT_EQ(derived.thresholds[half - 1], 0);
    for (size_t i = 0; i < half; ++i) {
      EXPECT_NEAR(derived.levels[half + i] * step, positive[i], 0.52 * step);
      EXPECT_EQ(derived.levels[half - 1 - i], -derived.levels[half + i]);
      if (i == 0) continue;
      EXPECT_NEAR(derived.thresholds[half - 1 + i], (positive[i - 1] + positive[i]) / 2, 0.52 * step);
      EXPECT_EQ(derived.thresholds[half - 1 - i], -derived.thresholds[half - 1 + i]);
    }
  }
}

// Max's best even spacing for 16 levels.
TEST(CacheCodebook, SpacesQ4Evenly) {
  for (int code = 0; code < 16; ++code) EXPECT_EQ(codebook(kQ4).levels[code], 16 * code - 120);
  for (int i = 0; i < 15; ++i) EXPECT_NEAR(codebook(kQ4).thresholds[i], (i - 7) * 0.3352, 1e-3);
}

struct Outliers {
  int count;
  float size;  // In deviations of the other channels.
};

// The mean over Gaussian heads whose first large channel takes every position equally often.
std::vector<double> measure_distortions(int size, Outliers outliers) {
  constexpr int kLeastValues = 100000;
  static const Head kNormals = [] {
    std::mt19937 random(1);
    return gaussian_head(1 << 20, random);
  }();
  std::mt19937 random(size);
  std::uniform_real_distribution<float> spread(0.7F, 1.3F);
  const int trials = round_up(kLeastValues / size, size);
  std::vector<double> distortions(std::size(kLloydMax));
  for (int trial = 0; trial < trials; ++trial) {
    const auto first = kNormals.begin() + random() % (kNormals.size() - size);
    Head head(first, first + size);
    for (int i = 0; i < outliers.count; ++i) {
      float& channel = head[i == 0 ? trial % size : random() % size];
      channel = std::copysign(outliers.size * spread(random), channel);
    }
    const Head turned = rotated(head);
    for (size_t i = 0; i < distortions.size(); ++i) {
      Head restored = stored_and_read(kLloydMax[i].type, turned);
      rotate_head_back(restored);
      distortions[i] += relative_squared_error(restored, head) / trials;
    }
  }
  return distortions;
}

// Prints the distortions of turbo2, turbo3 and turbo4, first without large channels and then at their worst.
TEST(CacheCodec, DistortsAtMostFivePercentMoreThanLloydMax) {
  for (const int size : kHeadSizes) {
    const std::vector<double> plain = measure_distortions(size, {});
    std::vector<double> worst(plain.size());
    for (const Outliers outliers :
         {Outliers{1, 10}, {1, 30}, {1, 100}, {1, 1000}, {2, 50}, {3, 1000}, {4, 20}, {8, 100}}) {
      std::ranges::transform(worst, measure_distortions(size, outliers), worst.begin(), std::ranges::max);
    }
    fmt::print("{:3}", size);
    for (size_t i = 0; i < plain.size(); ++i) {
      fmt::print("  {} {:.4f} {:.4f}", cache_format(kLloydMax[i].type).name, plain[i], worst[i]);
      EXPECT_LE(std::max(plain[i], worst[i]), 1.05 * kLloydMax[i].distortion) << size;
      EXPECT_GE(plain[i], 0.9 * kLloydMax[i].distortion) << size;
    }
    fmt::print("\n");
  }
}

TEST(CacheRotation, KeepsProductsAndHasAnInverse) {
  EXPECT_TRUE(rc::check([] {
    const int size = any_size();
    const Head a = any_head(size), b = any_head(size);
    RC_ASSERT(std::abs(dot(rotated(a), rotated(b)) - dot(a, b)) < 1e-6 * std::sqrt(dot(a, a) * dot(b, b)));
    Head restored = rotated(a);
    rotate_head_back(restored);
    RC_ASSERT(relative_squared_error(restored, a) < 1e-12);
  }));
}

// Single channels may cancel to 0, but no run of them is left out, as a block would be if blocks stayed
// apart.
TEST(CacheRotation, SpreadsEachChannelOverTheWholeHead) {
  constexpr int kRun = 16;
  for (const int size : kHeadSizes) {
    for (int channel = 0; channel < size; ++channel) {
      Head head(size);
      head[channel] = std::sqrt(static_cast<float>(size));
      rotate_head(head);
      for (auto first = head.begin(); first != head.end(); first += kRun) {
        const Head run(first, first + kRun);
        ASSERT_THAT(dot(run, run) / kRun, testing::AllOf(testing::Gt(0.1), testing::Lt(3.5)))
            << "channel " << channel << " of " << size;
      }
    }
  }
}

TEST(CacheCodec, RestoresTheNormAndKeepsTheOrderOfValues) {
  EXPECT_TRUE(rc::check([] {
    Head head = any_head(any_size());
    std::ranges::sort(head);
    for (const CacheType type : kCompressedTypes) {
      const Head restored = stored_and_read(type, head);
      RC_ASSERT(std::abs(std::sqrt(dot(restored, restored) / dot(head, head)) - 1) < 0x1.1p-11);
      RC_ASSERT(std::ranges::is_sorted(restored));
    }
    RC_ASSERT(relative_squared_error(stored_and_read(kQ8, head), head) < 2e-4);
  }));
}

TEST(CacheCodec, KeepsZerosAndNansAndStaysFinite) {
  for (const CacheType type : kCompressedTypes) {
    Head head(64);
    EXPECT_THAT(stored_and_read(type, head), testing::Each(0));
    head[5] = std::nanf("");
    EXPECT_THAT(stored_and_read(type, head), testing::Each(testing::IsNan()));
    EXPECT_THAT(stored_and_read(type, Head(64, 1e9F)),
                testing::Each(testing::AllOf(testing::Gt(1e4), testing::Le(65504))));
  }
}

TEST(CacheCodec, TakesItsBitsAndOneHalf) {
  for (const auto& [type, bits] : {std::pair{kTurbo2, 2.125}, {kTurbo3, 3.125}, {kTurbo4, 4.125}, {kF16, 16}})
    EXPECT_EQ(cached_vector_bytes(type, 128) * 8, bits * 128);
}

}  // namespace
}  // namespace ruddle
