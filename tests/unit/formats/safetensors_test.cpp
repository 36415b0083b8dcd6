#include "formats/safetensors.h"

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include "formats/json_value.h"
#include "unit/mutation.h"
#include "unit/scratch.h"

namespace ruddle {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

std::string file_with(const std::string& header, size_t data_bytes) {
  const uint64_t size = header.size();
  return std::string(reinterpret_cast<const char*>(&size), sizeof size) + header +
         std::string(data_bytes, 'x');
}

std::string entry(std::string_view name, std::string_view shape, int begin, int end) {
  return fmt::format(R"("{}":{{"dtype":"F16","shape":[{}],"data_offsets":[{},{}]}})", name, shape, begin,
                     end);
}

const std::string kSample = file_with(
    R"({"__metadata__":{"format":"pt"},)" + entry("a", "2,3", 0, 12) + "," + entry("b", "4", 12, 20) + "}",
    20);

SafetensorMap parse(const std::string& bytes) {
  return parse_safetensors(std::as_bytes(std::span(bytes)), "x");
}

std::string parse_error(const std::string& bytes) {
  return error_of([&] { parse(bytes); });
}

TEST(Safetensors, FindsEachTensor) {
  const SafetensorMap tensors = parse(kSample);
  ASSERT_EQ(tensors.size(), 2);
  EXPECT_THAT(tensors.at("a").shape, ElementsAre(2, 3));
  EXPECT_EQ(tensors.at("b").data.data(), std::as_bytes(std::span(kSample)).last(8).data());
}

TEST(Safetensors, EveryCutGivesTheActualSize) {
  for (size_t size = 0; size < kSample.size(); ++size) {
    ASSERT_THAT(parse_error(kSample.substr(0, size)), HasSubstr(fmt::format("found {};", size)));
  }
}

TEST(Safetensors, RefusesInconsistentEntries) {
  const auto error_with = [](const std::string& entries) {
    return parse_error(file_with('{' + entries + '}', 64));
  };
  EXPECT_THAT(error_with(entry("a", "2,3", 0, 10)), HasSubstr("don't span its 12 bytes"));
  EXPECT_THAT(error_with(entry("a", "2", 4, 0)), HasSubstr("not a range"));
  EXPECT_THAT(error_with(entry("a", "4", 0, 8) + "," + entry("b", "4", 4, 12)), HasSubstr("b overlaps"));
  EXPECT_THAT(error_with(entry("a", "4294967296,4294967296", 0, 0)), HasSubstr("limits"));
  EXPECT_THAT(parse_error(std::string(16, '\xFF')), HasSubstr("limit"));
  EXPECT_THAT(parse_error(file_with(std::string(100'000, '['), 0)), HasSubstr("limit of 64"));
}

TEST(Safetensors, ShardsMustAllBeInTheFolder) {
  const ScratchFolder folder;
  const auto error_with_shard = [&](std::string_view name) {
    write_file(folder / "model.safetensors.index.json",
               fmt::format(R"({{"weight_map": {{"a": "1.safetensors", "c": "{}"}}}})", name));
    return error_of([&] { Safetensors{folder.path()}; });
  };
  write_file(folder / "1.safetensors", kSample);
  EXPECT_THAT(error_with_shard("2.safetensors"), HasSubstr("shard 2.safetensors is missing"));
  EXPECT_THAT(error_with_shard("../2.safetensors"), HasSubstr("beside the index"));
  write_file(folder / "2.safetensors", kSample);
  EXPECT_THAT(error_with_shard("2.safetensors"), HasSubstr("repeats tensor a"));
}

RC_GTEST_PROP(Safetensors, ADamagedFileIsRefusedOrStaysInBounds, ()) {
  for (int round = 0; round < 20; ++round) {
    const std::string bytes = mutated(kSample, kSample.size() - 20);
    const auto file = std::as_bytes(std::span(bytes));
    error_of([&] {
      for (const auto& [name, tensor] : parse(bytes)) {
        RC_ASSERT((tensor.data.begin() >= file.begin() && tensor.data.end() <= file.end()));
      }
    });
  }
}

TEST(JsonValue, ToleratesPythonsNumbersUntilOneIsRead) {
  const JsonValue json =
      JsonValue::parse(R"({"a": [NaN, Infinity], "b": -Infinity, "c": "NaN", "d": -1})", "x");
  EXPECT_EQ(json["c"].string(), "NaN");
  EXPECT_EQ(json["d"].integer(), -1);
  EXPECT_THAT(error_of([&] { json["b"].real(0); }), HasSubstr("b is \"-Infinity\""));
}

TEST(JsonValue, NamesTheFileAndKeyOfABadValue) {
  const JsonValue json = JsonValue::parse(R"({"size": 8.0, "name": "[\"[", "none": null})", "config.json");
  EXPECT_EQ(json["size"].integer(), 8);
  EXPECT_EQ(json["none"]["below"].integer(5), 5);
  EXPECT_THAT(error_of([&] { json["size"].string(); }),
              HasSubstr("config.json: size is 8.0, but must be a string"));
  EXPECT_THAT(error_of([&] { json["width"].integer(); }), HasSubstr("config.json: width is missing"));
  EXPECT_THAT(error_of([] { JsonValue::parse("{\n,}", "config.json"); }), HasSubstr("line 2"));
}

}  // namespace
}  // namespace ruddle
