#include "base/strings.h"

#include <fmt/format.h>
#include <gmock/gmock.h>
#include <rapidcheck.h>

#include "base/percent_encoding.h"

namespace ruddle {
namespace {

TEST(Strings, TrimmingKeepsInnerBlanks) {
  EXPECT_EQ(trimmed(" \ta b\r\n"), "a b");
  EXPECT_EQ(trimmed(" \n"), "");
  EXPECT_EQ(trimmed(" a\n", " "), "a\n");
}

TEST(Strings, SplittingLosesNothing) {
  EXPECT_THAT(split_at(",/", "a,/b,"), testing::ElementsAre("a", "", "b", ""));
  EXPECT_TRUE(rc::check([](const std::string& first, const std::string& second) {
    const std::string text = first + ',' + second;
    RC_ASSERT(fmt::format("{}", fmt::join(split_at(",", text), ",")) == text);
  }));
}

TEST(Strings, ANumberIsTheWholeText) {
  EXPECT_EQ(as_number<int>("-12"), -12);
  EXPECT_EQ(number_after("cuda:", "cuda:12"), 12);
  for (const std::string text : {"", "1x", " 1", "99999999999"}) {
    EXPECT_EQ(as_number<int>(text), std::nullopt) << text;
    EXPECT_EQ(number_after("cuda:", "cuda:" + text), std::nullopt) << text;
  }
  EXPECT_EQ(number_after("cuda:", "cuda:-1"), std::nullopt);
}

TEST(PercentEncoding, DecodingUndoesIt) {
  EXPECT_EQ(percent_encoded("a b/\xC3\xA9%"), "a%20b/%C3%A9%25");
  EXPECT_EQ(percent_decoded("%zz%4"), "%zz%4");
  EXPECT_TRUE(
      rc::check([](const std::string& text) { RC_ASSERT(percent_decoded(percent_encoded(text)) == text); }));
}

}  // namespace
}  // namespace ruddle
