// The compiler's own _Float16 is the independent answer.
#include "quant/half.h"

#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <limits>

namespace ruddle {
namespace {

uint16_t compilers_half(float value) { return std::bit_cast<uint16_t>(static_cast<_Float16>(value)); }

TEST(Half, WidensEveryValueExactly) {
  for (uint32_t pattern = 0; pattern <= 0xFFFF; ++pattern) {
    const auto bits = static_cast<uint16_t>(pattern);
    const auto expected = static_cast<float>(std::bit_cast<_Float16>(bits));
    const float actual = to_float(Half{bits});
    if (std::isnan(expected)) {
      ASSERT_TRUE(std::isnan(actual)) << bits;
    } else {
      ASSERT_EQ(std::bit_cast<uint32_t>(actual), std::bit_cast<uint32_t>(expected)) << bits;
    }
  }
}

TEST(Half, RoundsToEvenAtAndAroundEveryTie) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  for (uint16_t bits = 0; bits < 0x7C00; ++bits) {
    const float next = bits == 0x7BFF ? 65536 : to_float(Half{static_cast<uint16_t>(bits + 1)});
    const float tie = (to_float(Half{bits}) + next) / 2;
    for (const float value : {std::nextafter(tie, 0.0F), tie, std::nextafter(tie, kInfinity), -tie}) {
      ASSERT_EQ(to_half(value).bits, compilers_half(value)) << value;
    }
  }
  EXPECT_EQ(to_float(to_half(1e30F)), kInfinity);
  EXPECT_TRUE(std::isnan(to_float(to_half(std::numeric_limits<float>::quiet_NaN()))));
}

TEST(BFloat16, RoundsTiesToEvenAndKeepsNan) {
  EXPECT_EQ(to_float(to_bfloat16(1 + 0x1p-8F)), 1);
  EXPECT_EQ(to_float(to_bfloat16(1 + 0x3p-8F)), 1 + 0x1p-6F);
  EXPECT_TRUE(std::isnan(to_float(to_bfloat16(std::bit_cast<float>(0x7F800001U)))));
}

}  // namespace
}  // namespace ruddle
