#include "backends/gpu/kernel_archive.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include "backends/gpu/kernel_compiler.h"

namespace ruddle::gpu {
namespace {

Archive numbered(const std::vector<std::string>& contents) {
  Archive archive;
  for (const std::string& bytes : contents) archive["entry " + std::to_string(archive.size())] = bytes;
  return archive;
}

std::optional<Archive> unpack(const std::string& packed) {
  return unpack_archive(std::as_bytes(std::span(packed)));
}

RC_GTEST_PROP(KernelArchive, KeepsAnyBytes, (const std::vector<std::string>& contents)) {
  const Archive archive = numbered(contents);
  RC_ASSERT((unpack(pack_archive(archive)) == archive) == true);
}

RC_GTEST_PROP(KernelArchive, DamageNeverGivesOtherContents, (const std::vector<std::string>& contents)) {
  const Archive archive = numbered(contents);
  std::string packed = pack_archive(archive);
  const size_t place = *rc::gen::inRange<size_t>(0, packed.size());
  packed[place] = static_cast<char>(packed[place] ^ *rc::gen::inRange(1, 256));
  RC_ASSERT((unpack(packed).value_or(archive) == archive) == true);
}

TEST(KernelArchive, HashFollowsNamesAndContents) {
  EXPECT_EQ(archive_hash({{"a", "bc"}}), archive_hash({{"a", "bc"}}));
  EXPECT_NE(archive_hash({{"a", "bc"}}), archive_hash({{"a", "bd"}}));
  EXPECT_NE(archive_hash({{"a", "bc"}}), archive_hash({{"ab", "c"}}));
}

TEST(KernelCompiler, ATargetWithoutARowIsShapedByTheFirstOfItsGeneration) {
  EXPECT_EQ(default_row_for("gfx936"), "gfx936");
  EXPECT_EQ(default_row_for("gfx902"), "gfx900");
  EXPECT_EQ(default_row_for("gfx940"), "gfx942");
  EXPECT_EQ(default_row_for("gfx1013"), "gfx1010");
  EXPECT_EQ(default_row_for("gfx1154"), "gfx1150");
  EXPECT_EQ(default_row_for("gfx1250"), std::nullopt);
}

}  // namespace
}  // namespace ruddle::gpu
