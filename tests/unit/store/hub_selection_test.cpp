#include "store/hub_selection.h"

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include "unit/scratch.h"

namespace ruddle {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using Names = std::vector<std::string>;

Names selected(const std::string& suffix, const Names& paths) {
  std::vector<FileRecord> files;
  for (const std::string& path : paths) files.push_back({path});
  Names names;
  for (const FileRecord& file : select_model(HubName::parse("hf:a/b" + suffix), files))
    names.push_back(file.path);
  return names;
}

const Names kQuants = {"config.json",
                       "m-BF16.gguf",
                       "m.f16.gguf",
                       "mmproj-F16.gguf",
                       "m-Q4_K_M.gguf",
                       "m-UD-Q4_K_M.gguf",
                       "m-Q6_K_L.gguf",
                       "Q8/m-Q8_0-00002-of-00002.gguf",
                       "Q8/m-Q8_0-00001-of-00002.gguf"};

TEST(HubSelection, PicksAGgufFileByItsType) {
  EXPECT_THAT(selected("", kQuants), ElementsAre("m-Q4_K_M.gguf"));
  EXPECT_THAT(selected(":F16", kQuants), ElementsAre("m.f16.gguf"));
  EXPECT_THAT(selected(":ud-q4_k_m", kQuants), ElementsAre("m-UD-Q4_K_M.gguf"));
  EXPECT_THAT(selected(":m-BF16.gguf", kQuants), ElementsAre("m-BF16.gguf"));
  EXPECT_THAT(selected(":q8_0", kQuants),
              ElementsAre("Q8/m-Q8_0-00001-of-00002.gguf", "Q8/m-Q8_0-00002-of-00002.gguf"));
  EXPECT_THAT(selected("", {"only.gguf"}), ElementsAre("only.gguf"));
}

TEST(HubSelection, ListsTheChoicesWhenItCannotChoose) {
  EXPECT_THAT(error_of([] { selected(":Q6_K", kQuants); }), HasSubstr("m-Q6_K_L.gguf"));
  EXPECT_THAT(error_of([] { selected("", {"1b-Q8_0.gguf", "7b-Q8_0.gguf"}); }),
              HasSubstr("1b-Q8_0.gguf, 7b-Q8_0.gguf"));
  EXPECT_THAT(error_of([] { selected("", {"m-00001-of-00002.gguf"}); }), HasSubstr("lacks shard m-00002"));
}

TEST(HubSelection, TakesOnlyWhatConversionReads) {
  const Names files = {
      "README.md",         "added_tokens.json", "config.json",      "consolidated.safetensors",
      "model.safetensors", "onnx/config.json",  "pytorch_model.bin"};
  EXPECT_THAT(selected(":q8_0", files), ElementsAre("config.json", "added_tokens.json", "model.safetensors"));
  EXPECT_EQ(selected(":Q4_K_M", files), selected(":q8_0", files));
  EXPECT_THAT(error_of([&] { selected(":IQ1_S", files); }), HasSubstr("convert only to"));
}

TEST(HubName, MustBeOwnerAndRepository) {
  for (const char* text : {"hf:", "hf:a", "hf:a/", "hf:/b", "hf:a/b/c", "hf:../b", "hf:a/..",
                           "hf:a/b:", "hf:a/b:../c", "hf:a/b?c"}) {
    EXPECT_THAT(error_of([&] { HubName::parse(text); }), HasSubstr("hf:owner/repo")) << text;
  }
}

RC_GTEST_PROP(Store, AContainedPathStaysInItsFolder, ()) {
  std::string path;
  for (const char* piece :
       *rc::gen::resize(6, rc::gen::container<std::vector<const char*>>(
                               rc::gen::elementOf(std::vector{"a", "/", "..", ".", "../"})))) {
    path += piece;
  }
  const std::string joined = (Path("/store") / path).lexically_normal().string();
  RC_ASSERT((!is_contained_path(path) || joined == "/store/" + path));
}

}  // namespace
}  // namespace ruddle
