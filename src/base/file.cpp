#include "base/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>

#include "base/descriptor.h"
#include "base/environment.h"
#include "base/error.h"
#include "base/log.h"

namespace ruddle {
namespace {

constexpr mode_t kNewFileMode = 0666;  // Less the umask.

[[noreturn]] void fail_to_write(const Path& path) {
  const bool full = errno == ENOSPC || errno == EDQUOT || errno == EFBIG;
  fail("can't write {}: {}; {}", path.string(), last_system_error(),
       full ? "free some space or choose another disk" : "check that its folder exists and is writable");
}

void append_utf8(std::string& text, char32_t code) {
  constexpr std::array<unsigned, 4> kLeads = {0x00, 0xC0, 0xE0, 0xF0};
  const int continuations = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
  text += static_cast<char>(kLeads[continuations] | code >> (6 * continuations));
  for (int i = continuations - 1; i >= 0; --i) text += static_cast<char>(0x80 | ((code >> (6 * i)) & 0x3F));
}

std::string decode_utf16(std::string_view bytes, bool big_endian, const Path& path) {
  size_t position = 0;
  const auto require = [&](bool valid) {
    if (!valid) fail("{} is broken UTF-16 near byte {}; save it as UTF-8", path.string(), position);
  };
  const auto next_unit = [&] {
    require(position + 2 <= bytes.size());
    const auto low = static_cast<uint8_t>(bytes[position + big_endian]);
    const auto high = static_cast<uint8_t>(bytes[position + !big_endian]);
    position += 2;
    return static_cast<char32_t>(high << 8 | low);
  };
  std::string text;
  while (position < bytes.size()) {
    char32_t code = next_unit();
    if (code >= 0xD800 && code < 0xE000) {
      const char32_t second = next_unit();
      require(code < 0xDC00 && second >= 0xDC00 && second < 0xE000);
      code = 0x10000 + ((code - 0xD800) << 10) + (second - 0xDC00);
    }
    append_utf8(text, code);
  }
  return text;
}

Path folder_of(const Path& path) { return path.has_parent_path() ? path.parent_path() : "."; }

Path unused_name_beside(const Path& path) {
  static std::atomic<int> count = 0;
  return folder_of(path) / fmt::format(".ruddle-{}-{}.tmp", getpid(), count++);
}

}  // namespace

std::string read_file(const Path& path) {
  const Descriptor file = open_to_read(path);
  std::string contents;
  std::array<std::byte, 65536> chunk;
  while (const size_t count = read_some(file, chunk, path)) {
    contents.append(reinterpret_cast<const char*>(chunk.data()), count);
  }
  return contents;
}

std::string read_text_file(const Path& path) {
  std::string text = read_file(path);
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    text = decode_utf16(text, text[0] == '\xFE', path);
  }
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  return text;
}

void write_file(const Path& path, std::string_view contents) {
  OutputFile file(path);
  file.write(contents);
  file.commit();
}

Path home_folder() {
  if (const auto home = environment_variable("HOME")) return *home;
  fail("HOME is not set; set it, or set RUDDLE_HOME and HF_HOME");
}

Path user_cache_folder() {
  if (const auto folder = environment_variable("XDG_CACHE_HOME")) return *folder;
  return home_folder() / ".cache";
}

OutputFile::OutputFile(Path path, Unfinished unfinished) : path_(std::move(path)), unfinished_(unfinished) {
  std::error_code error;
  if (std::filesystem::exists(path_, error)) {
    if (!std::filesystem::is_regular_file(path_, error)) {
      fail("can't write {}: it is a folder or a device; name a file", path_.string());
    }
    path_ = std::filesystem::canonical(path_);  // Write through a link rather than over it.
  }
  if (unfinished_ == Unfinished::kResumes) {
    temporary_ = path_.string() + ".partial";
    descriptor_ = open(temporary_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, kNewFileMode);
  } else {
    // A file without a name vanishes even if the process is killed. Naming it later takes /proc.
    if (access("/proc/self/fd", X_OK) == 0) {
      descriptor_ = open(folder_of(path_).c_str(), O_WRONLY | O_TMPFILE | O_APPEND | O_CLOEXEC, kNewFileMode);
    }
    if (descriptor_ < 0) {
      temporary_ = unused_name_beside(path_);
      descriptor_ =
          open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_APPEND | O_CLOEXEC, kNewFileMode);
    }
  }
  if (descriptor_ < 0) fail_to_write(path_);
  size_ = lseek(descriptor_, 0, SEEK_END);
}

OutputFile::~OutputFile() {
  close(descriptor_);
  if (!temporary_.empty() && (unfinished_ == Unfinished::kVanishes || size_ == 0)) unlink(temporary_.c_str());
}

void OutputFile::write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor_, bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_to_write(path_);
    size_ += count;
    bytes = bytes.subspan(count);
  }
}

void OutputFile::clear() {
  if (ftruncate(descriptor_, 0) != 0) fail_to_write(path_);
  size_ = 0;
}

void OutputFile::commit() {
  if (fsync(descriptor_) != 0 && errno != EINVAL) fail_to_write(path_);
  if (temporary_.empty()) {
    const Path name = unused_name_beside(path_);
    const std::string self = fmt::format("/proc/self/fd/{}", descriptor_);
    if (linkat(AT_FDCWD, self.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) != 0) fail_to_write(path_);
    temporary_ = name;
  }
  if (rename(temporary_.c_str(), path_.c_str()) != 0) fail_to_write(path_);
  temporary_.clear();
}

FileLock::FileLock(const Path& path)
    : descriptor_(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, kNewFileMode)) {
  if (descriptor_ < 0) fail_to_write(path);
  // Any other error means a file system without locks, where going ahead is the only choice.
  if (flock(descriptor_, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) return;
  log_info("waiting for another ruddle that is working in {}", folder_of(path).string());
  while (flock(descriptor_, LOCK_EX) != 0 && errno == EINTR) {
  }
}

FileLock::~FileLock() { close(descriptor_); }

}  // namespace ruddle
