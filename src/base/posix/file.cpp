#include "base/file.h"

#include <sys/file.h>
#include <sys/stat.h>

#include "base/environment.h"
#include "base/log.h"
#include "base/posix/descriptor.h"

namespace ruddle {
namespace {

constexpr mode_t kNewFileMode = 0666;  // Less the umask.

[[noreturn]] void fail_to_write(const Path& path) {
  const bool full = errno == ENOSPC || errno == EDQUOT || errno == EFBIG;
  fail("can't write {}: {}; {}", path.string(), last_system_error(),
       full ? "free some space or choose another disk" : "check that its folder exists and is writable");
}

Path folder_of(const Path& path) { return path.has_parent_path() ? path.parent_path() : "."; }

}  // namespace

std::string read_file(const Path& path) {
  const Descriptor file = open_to_read(path);
  return read_to_end([&](std::span<std::byte> into) { return read_some(file, into, path); });
}

Path home_folder() {
  if (const auto home = environment_variable("HOME")) return *home;
  fail("HOME is not set; set it, or set RUDDLE_HOME and HF_HOME");
}

Path user_cache_folder() {
  if (const auto folder = environment_variable("XDG_CACHE_HOME")) return *folder;
  return home_folder() / ".cache";
}

void OutputFile::open() {
  const auto create = [](const Path& path, int flags) {
    return ::open(path.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC | flags, kNewFileMode);
  };
  if (unfinished_ == Unfinished::kResumes) {
    file_ = create(temporary_, O_CREAT);
  } else {
    // A file without a name vanishes even if the process is killed. Naming it later takes /proc.
    file_ = access("/proc/self/fd", X_OK) == 0 ? create(folder_of(path_), O_TMPFILE) : -1;
    if (file_ < 0) {
      temporary_ = unused_name();
      file_ = create(temporary_, O_CREAT | O_EXCL);
    }
  }
  if (file_ < 0) fail_to_write(path_);
  size_ = lseek(file_, 0, SEEK_END);
}

OutputFile::~OutputFile() {
  close(file_);
  if (leaves_nothing()) unlink(temporary_.c_str());
}

void OutputFile::write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(file_, bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_to_write(path_);
    size_ += count;
    bytes = bytes.subspan(count);
  }
}

void OutputFile::clear() {
  if (ftruncate(file_, 0) != 0) fail_to_write(path_);
  size_ = 0;
}

void OutputFile::commit() {
  if (fsync(file_) != 0 && errno != EINVAL) fail_to_write(path_);
  if (temporary_.empty()) {
    const Path name = unused_name();
    const std::string self = fmt::format("/proc/self/fd/{}", file_);
    if (linkat(AT_FDCWD, self.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) != 0) fail_to_write(path_);
    temporary_ = name;
  }
  if (rename(temporary_.c_str(), path_.c_str()) != 0) fail_to_write(path_);
  temporary_.clear();
}

FileLock::FileLock(const Path& path)
    : file_(::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, kNewFileMode)) {
  if (file_ < 0) fail_to_write(path);
  // Any other error means a file system without locks, where going ahead is the only choice.
  if (flock(file_, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) return;
  log_info("waiting for another ruddle that is working in {}", folder_of(path).string());
  while (flock(file_, LOCK_EX) != 0 && errno == EINTR) {
  }
}

FileLock::~FileLock() { close(file_); }

}  // namespace ruddle
