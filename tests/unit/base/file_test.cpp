#include "base/file.h"

#include <gmock/gmock.h>

#include "base/mapped_file.h"
#include "unit/scratch.h"

namespace ruddle {
namespace {

using namespace std::string_literals;
using testing::AllOf;
using testing::HasSubstr;

class FileTest : public testing::Test {
 protected:
  std::string text_of(const std::string& bytes) {
    write_file(path, bytes);
    return read_text_file(path);
  }
  auto entries() const { return std::distance(std::filesystem::directory_iterator(folder.path()), {}); }

  ScratchFolder folder;
  Path path = folder / "файл 1";
};

TEST_F(FileTest, ReadsTextAsEditorsSaveIt) {
  const std::string expected = "a\u00E9\u20AC\U0001F600\r\n";
  EXPECT_EQ(text_of(expected), expected);
  EXPECT_EQ(text_of("\xEF\xBB\xBF" + expected), expected);
  EXPECT_EQ(text_of("\xFF\xFE\x61\0\xE9\0\xAC\x20\x3D\xD8\0\xDE\r\0\n\0"s), expected);
  EXPECT_EQ(text_of("\xFE\xFF\0\x61\0\xE9\x20\xAC\xD8\x3D\xDE\0\0\r\0\n"s), expected);
  EXPECT_EQ(text_of(""), "");
}

TEST_F(FileTest, RefusesBrokenUtf16) {
  for (const std::string& bytes : {"\xFF\xFE\x61"s, "\xFF\xFE\x3D\xD8"s, "\xFF\xFE\0\xDE\x61\0"s}) {
    EXPECT_THAT(error_of([&] { text_of(bytes); }), HasSubstr("save it as UTF-8"));
  }
}

TEST_F(FileTest, NamesAFileThatItCannotUse) {
  EXPECT_THAT(error_of([&] { read_file(path); }), AllOf(HasSubstr(path.string()), HasSubstr("No such file")));
  EXPECT_THAT(error_of([&] { read_file(folder.path()); }), HasSubstr("directory"));
  EXPECT_THAT(error_of([&] { MappedFile{folder.path()}; }), HasSubstr("not an ordinary file"));
  EXPECT_THAT(error_of([&] { write_file(folder.path(), ""); }), HasSubstr("name a file"));
  EXPECT_THAT(error_of([&] { write_file(path / "below", ""); }), HasSubstr("folder exists"));
}

TEST_F(FileTest, AnUnfinishedFileLeavesTheOldOneAndNothingElse) {
  write_file(path, "old");
  OutputFile(path).write("new");
  EXPECT_EQ(read_file(path), "old");
  EXPECT_EQ(entries(), 1);
}

TEST_F(FileTest, AResumableFileGoesOnWhereItStopped) {
  OutputFile(path, OutputFile::Unfinished::kResumes).write("first ");
  EXPECT_FALSE(std::filesystem::exists(path));
  OutputFile file(path, OutputFile::Unfinished::kResumes);
  EXPECT_EQ(file.size(), 6);
  file.write("second");
  file.commit();
  EXPECT_EQ(read_file(path), "first second");
  EXPECT_EQ(entries(), 1);
}

TEST_F(FileTest, WritesThroughALink) {
  write_file(path, "old");
  std::filesystem::create_symlink(path, folder / "link");
  write_file(folder / "link", "new");
  EXPECT_EQ(read_file(path), "new");
}

TEST_F(FileTest, ReleasedPagesKeepTheirContents) {
  const std::string contents(20'000, 'x');
  write_file(path, contents);
  for (const MappingOptions options : {MappingOptions{}, {.mmap = false}, {.mlock = true}}) {
    const MappedFile file(path, options);
    release_mapped_pages(file.bytes().subspan(100));
    EXPECT_EQ(std::string(reinterpret_cast<const char*>(file.bytes().data()), file.bytes().size()), contents);
  }
  release_mapped_pages(std::as_bytes(std::span(contents)));
  EXPECT_EQ(contents, std::string(20'000, 'x'));
}

}  // namespace
}  // namespace ruddle
