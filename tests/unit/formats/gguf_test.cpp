#include "formats/gguf.h"

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <cstring>

#include "formats/gguf_header.h"
#include "formats/gguf_shards.h"
#include "formats/gguf_writer.h"
#include "formats/tensor_types.h"
#include "unit/mutation.h"
#include "unit/scratch.h"

namespace ruddle {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

Metadata sample_metadata() {
  Metadata metadata;
  metadata.set("small", MetadataValue::integer(-3, ValueType::kInt8));
  metadata.set("large", MetadataValue::integer(int64_t{1} << 40, ValueType::kUint64));
  metadata.set("real", MetadataValue::real(0.25));
  metadata.set("flag", MetadataValue::boolean(true));
  metadata.set("text", MetadataValue::string("two\nlines"));
  metadata.set("words", MetadataValue::strings({"a", "", "ccc"}));
  metadata.set("nested", {ValueType::kArray, true, MetadataValue::Arrays{MetadataValue::integers({1, 2})}});
  return metadata;
}

// Tensor i is filled with the byte i + 1.
std::string file_with(const Metadata& metadata) {
  const std::vector<GgufWriter::Tensor> tensors = {{"first", WeightType::kQ8_0, {32, 3}},
                                                   {"last", WeightType::kF32, {8, 2}}};
  const ScratchFolder folder;
  GgufWriter writer(folder / "sample.gguf", metadata, tensors);
  for (size_t i = 0; i < tensors.size(); ++i) writer.write(std::vector(tensors[i].bytes(), std::byte(i + 1)));
  writer.commit();
  return read_file(folder / "sample.gguf");
}

const std::string& sample() {
  static const std::string kBytes = file_with(sample_metadata());
  return kBytes;
}

GgufHeader parse(const std::string& bytes) { return parse_gguf(std::as_bytes(std::span(bytes)), "x.gguf"); }

std::string parse_error(const std::string& bytes) {
  return error_of([&] { parse(bytes); });
}

template <class Number>
std::string patched(size_t offset, Number value) {
  std::string bytes = sample();
  std::memcpy(&bytes[offset], &value, sizeof value);
  return bytes;
}

size_t after(std::string_view text) { return sample().find(text) + text.size(); }
// A matrix's entry is its name, 4 bytes for the number of dimensions, 16 for those, then the type.
size_t type_of(std::string_view name) { return after(name) + 20; }

TEST(Gguf, ReadsBackWhatWasWritten) {
  const GgufHeader header = parse(sample());
  EXPECT_EQ(header.metadata.integer("small"), -3);
  EXPECT_EQ(header.metadata.integer("large"), int64_t{1} << 40);
  EXPECT_EQ(header.metadata.real("real"), 0.25);
  EXPECT_EQ(header.metadata.real("small"), -3);
  EXPECT_EQ(header.metadata.boolean("flag"), true);
  EXPECT_EQ(header.metadata.string("absent"), std::nullopt);
  EXPECT_EQ(header.metadata.strings("words")[2], "ccc");
  EXPECT_EQ(header.metadata.find("nested")->summary(), "[[1, 2]]");
  ASSERT_EQ(header.tensors.size(), 2);
  EXPECT_THAT(header.tensors[0].shape, ElementsAre(32, 3));
  EXPECT_TRUE(std::ranges::equal(header.tensors[0].data, std::vector(102, std::byte{1})));
  EXPECT_TRUE(std::ranges::equal(header.tensors[1].data, std::vector(64, std::byte{2})));
}

TEST(Gguf, ReadsVersionsTwoAndThreeOnly) {
  EXPECT_EQ(parse(patched<uint32_t>(4, 2)).version, 2);
  EXPECT_THAT(parse_error(patched<uint32_t>(4, 1)), HasSubstr("version 1"));
  EXPECT_THAT(parse_error(patched<uint32_t>(4, 3 << 24)), HasSubstr("big-endian"));
}

TEST(Gguf, SaysWhatAnotherKindOfFileIs) {
  EXPECT_THAT(parse_error("version https://git-lfs.github.com/spec/v1"), HasSubstr("git lfs pull"));
  EXPECT_THAT(parse_error("<!doctype html>"), HasSubstr("web page"));
  EXPECT_THAT(parse_error("tjgg...."), HasSubstr("older GGML"));
}

TEST(Gguf, EveryCutGivesTheExpectedAndActualSize) {
  for (size_t size = 0; size < sample().size(); ++size) {
    ASSERT_THAT(parse_error(sample().substr(0, size)),
                AllOf(HasSubstr("x.gguf is cut short"), HasSubstr(fmt::format("found {};", size))));
  }
  EXPECT_THAT(parse_error(sample().substr(0, sample().size() - 1)),
              HasSubstr(fmt::format("expected {} bytes", sample().size())));
}

TEST(Gguf, NeverGuessesAtAType) {
  EXPECT_THAT(parse_error(patched<uint32_t>(type_of("first"), 4)), HasSubstr("tensor first has type id 4,"));
  EXPECT_THAT(parse_error(patched<uint32_t>(type_of("first"), 42)),
              HasSubstr("tensor first has type id 42,"));
  EXPECT_THAT(
      parse_error(patched<uint32_t>(type_of("first"), 2)),
      HasSubstr("tensor first has type id 2 (Q4_0), which takes 54 bytes, but the file gives it 128"));
  EXPECT_THAT(parse_error(patched<uint32_t>(type_of("last"), 1)),
              HasSubstr("tensor last has type id 1 (F16)"));
  EXPECT_THAT(parse_error(patched<uint32_t>(type_of("last"), 8)), HasSubstr("rows of 8"));
  EXPECT_EQ(parse_error(sample() + std::string(4096, '\0')), "");
}

TEST(Gguf, StatesItsLimits) {
  for (const size_t offset : {size_t{8}, size_t{16}, size_t{24}, after("words") + 8, after("first") + 4}) {
    EXPECT_THAT(parse_error(patched(offset, uint64_t{1} << 62)), HasSubstr("limit")) << offset;
  }
  Metadata metadata;
  MetadataValue value = MetadataValue::integers({});
  for (int depth = 0; depth < 8; ++depth) value = {ValueType::kArray, true, MetadataValue::Arrays{value}};
  metadata.set("deep", value);
  EXPECT_THAT(parse_error(file_with(metadata)), HasSubstr("limit of 8"));
}

TEST(Gguf, TheWriterDropsAnotherFilesLayoutKeys) {
  Metadata metadata;
  metadata.set("split.count", MetadataValue::integer(3));
  metadata.set("general.alignment", MetadataValue::integer(64));
  EXPECT_TRUE(parse(file_with(metadata)).metadata.entries().empty());
}

RC_GTEST_PROP(Gguf, ADamagedFileIsRefusedOrStaysInBounds, ()) {
  for (int round = 0; round < 20; ++round) {
    const std::string bytes = mutated(sample(), type_of("last") + 12);
    const auto file = std::as_bytes(std::span(bytes));
    error_of([&] {
      for (const GgufTensor& tensor : parse(bytes).tensors) {
        const TensorType& type = *find_tensor_type(tensor.type_id);
        RC_ASSERT(tensor.data.size() == tensor.elements() / type.block_weights * type.block_bytes);
        RC_ASSERT((tensor.data.begin() >= file.begin() && tensor.data.end() <= file.end()));
      }
    });
  }
}

TEST(Metadata, NamesAKeyOfTheWrongType) {
  const Metadata metadata = sample_metadata();
  EXPECT_THAT(error_of([&] { metadata.integer("text"); }), HasSubstr("text is a string where an integer"));
  EXPECT_THAT(error_of([&] { metadata.string("words"); }), HasSubstr("words is a string[3]"));
}

TEST(Metadata, TakesOverrides) {
  Metadata metadata = sample_metadata();
  for (const char* text : {"small=int:7", "real=float:1e-5", "flag=bool:false", "new=str:a=b:c"}) {
    metadata.apply_override(text);
  }
  EXPECT_EQ(metadata.integer("small"), 7);
  EXPECT_EQ(metadata.real("real"), 1e-5);
  EXPECT_EQ(metadata.boolean("flag"), false);
  EXPECT_EQ(metadata.string("new"), "a=b:c");
  for (const char* text : {"small", "=int:1", "small=7", "small=int:7x", "flag=bool:maybe"}) {
    EXPECT_THAT(error_of([&] { metadata.apply_override(text); }), HasSubstr("KEY=TYPE:VALUE"));
  }
}

TEST(Metadata, PrintsTextWithoutItsControlCharacters) {
  EXPECT_EQ(printable("é\n\x1b[0m\xC2\x9B\xFF"), "é\\n\\x1b[0m\\xc2\\x9b\\xff");
  EXPECT_EQ(printable("ééé", 3), "éé...");
}

TEST(Shards, EachModelIsListedOnce) {
  EXPECT_THAT(gguf_models_among({"a-00002-of-00002.gguf", "a-00001-of-00002.gguf", "b.gguf", "._b.gguf",
                                 "mmproj-b.gguf", "README.md"}),
              ElementsAre("a-00001-of-00002.gguf", "b.gguf"));
}

TEST(TensorTypes, AgreeWithTheWeightFormats) {
  for (const WeightFormat& format : weight_formats()) {
    const TensorType& type = *find_tensor_type(static_cast<uint32_t>(format.type));
    EXPECT_EQ(type.name, format.name);
    EXPECT_EQ(type.block_weights, format.block_weights);
    EXPECT_EQ(type.block_bytes, format.block_bytes);
  }
}

}  // namespace
}  // namespace ruddle
