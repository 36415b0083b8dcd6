#include "quant/quantize.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>

namespace ruddle {
namespace {

using enum WeightType;
using Values = std::vector<float>;

Values round_trip(WeightType type, const Values& values, const Values& importance = {}) {
  std::vector<std::byte> blocks(row_bytes(type, values.size()));
  quantize(type, values, blocks.data(), importance);
  Values decoded(values.size());
  dequantize(type, blocks.data(), decoded);
  return decoded;
}

// The root of the squared error over the squared values, both weighted.
double relative_error(const Values& values, const Values& decoded, const Values& importance = {}) {
  double error = 0, size = 0;
  for (size_t i = 0; i < values.size(); ++i) {
    const double weight = importance.empty() ? 1 : importance[i];
    error += weight * std::pow(decoded[i] - values[i], 2);
    size += weight * std::pow(values[i], 2);
  }
  return std::sqrt(error / size);
}

struct Fitted {
  WeightType type;
  int bits;
};

class FittedBlocks : public testing::TestWithParam<Fitted> {
 protected:
  Values normals(size_t count, float deviation, float mean = 0) {
    Values values(count);
    std::ranges::generate(values, [&] { return std::normal_distribution(mean, deviation)(random); });
    return values;
  }

  std::mt19937 random{1};
  WeightType type = GetParam().type;
};

// A group spans about 4.2 deviations, and rounding to a step leaves an error of step / sqrt(12).
TEST_P(FittedBlocks, LoseNoMoreThanTheirBitsMustAtAnyScale) {
  const double limit = 1.2 * 4.2 / (1 << GetParam().bits) / std::sqrt(12);
  for (const float deviation : {0.005F, 1.0F, 9000.0F}) {
    const Values values = normals(4096, deviation);
    EXPECT_LT(relative_error(values, round_trip(type, values)), limit) << deviation;
  }
}

TEST_P(FittedBlocks, KeepZerosConstantsAndExtremesFinite) {
  EXPECT_EQ(round_trip(type, Values(256)), Values(256));
  const float largest = largest_encodable(type);
  Values spike(256), ends(256, largest);
  spike[77] = 3;
  for (size_t i = 0; i < ends.size(); i += 2) ends[i] = -largest;
  for (const Values& values : {Values(256, 0.7F), Values(256, -0.7F), spike, ends, normals(256, 0.1F, 5)})
    EXPECT_LT(relative_error(values, round_trip(type, values)), 0.1) << values[0];
  for (const float value : round_trip(type, normals(256, 1e-30F))) ASSERT_LT(std::abs(value), 1e-6F);
}

TEST_P(FittedBlocks, SpendTheirPrecisionOnWhatIsImportant) {
  const Values values = normals(4096, 1);
  Values importance(values.size(), 0.01F);
  for (size_t i = 0; i < values.size(); i += 16) importance[i] = 16;
  EXPECT_LT(relative_error(values, round_trip(type, values, importance), importance),
            0.7 * relative_error(values, round_trip(type, values), importance));
}

INSTANTIATE_TEST_SUITE_P(Quantize, FittedBlocks,
                         testing::Values(Fitted{kQ4_0, 4}, Fitted{kQ4_1, 4}, Fitted{kQ5_0, 5},
                                         Fitted{kQ5_1, 5}, Fitted{kQ4_K, 4}, Fitted{kQ5_K, 5},
                                         Fitted{kQ6_K, 6}, Fitted{kQ2_K, 2}, Fitted{kQ3_K, 3},
                                         Fitted{kIQ4_NL, 4}, Fitted{kIQ4_XS, 4}));

}  // namespace
}  // namespace ruddle
