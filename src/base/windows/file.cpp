#include "base/file.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/environment.h"
#include "base/log.h"
#include "base/windows/win32.h"

namespace ruddle {
namespace {

[[noreturn]] void fail_to_write(const Path& path,
                                const char* remedy = "check that its folder exists and is writable") {
  const DWORD code = GetLastError();
  if (code == ERROR_DISK_FULL || code == ERROR_HANDLE_DISK_FULL || code == ERROR_FILE_TOO_LARGE)
    remedy = "free some space or choose another disk";
  fail("can't write {}: {}; {}", path.string(), system_error_text(code), remedy);
}

// Windows then deletes the file when it is closed, even if the process is killed.
bool set_vanishing(HANDLE file, bool vanishes) {
  FILE_DISPOSITION_INFO disposition = {vanishes};
  return SetFileInformationByHandle(file, FileDispositionInfo, &disposition, sizeof disposition) != 0;
}

}  // namespace

std::string read_file(const Path& path) {
  const Handle file = open_to_read(path);
  return read_to_end([&](std::span<std::byte> into) { return read_some(file, into, path); });
}

Path home_folder() {
  if (const auto home = environment_variable("USERPROFILE")) return *home;
  fail("USERPROFILE is not set; set it, or set RUDDLE_HOME and HF_HOME");
}

Path user_cache_folder() {
  if (const auto folder = environment_variable("LOCALAPPDATA")) return *folder;
  return home_folder() / "AppData" / "Local";
}

void OutputFile::open() {
  const bool resumes = unfinished_ == Unfinished::kResumes;
  if (!resumes) temporary_ = unused_name();
  file_ = open_file(temporary_, GENERIC_WRITE | DELETE, resumes ? OPEN_ALWAYS : CREATE_NEW);
  if (file_ == nullptr) fail_to_write(path_);
  if (!resumes) set_vanishing(file_, true);
  LARGE_INTEGER end = {};
  SetFilePointerEx(file_, {}, &end, FILE_END);
  size_ = end.QuadPart;
}

OutputFile::~OutputFile() {
  if (file_ != nullptr) CloseHandle(file_);
  if (leaves_nothing()) DeleteFileW(temporary_.c_str());
}

void OutputFile::write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    DWORD count = 0;
    if (!WriteFile(file_, bytes.data(), std::min<size_t>(bytes.size(), 1 << 26), &count, nullptr))
      fail_to_write(path_);
    size_ += count;
    bytes = bytes.subspan(count);
  }
}

void OutputFile::clear() {
  if (!SetFilePointerEx(file_, {}, nullptr, FILE_BEGIN) || !SetEndOfFile(file_)) fail_to_write(path_);
  size_ = 0;
}

void OutputFile::commit() {
  if (!FlushFileBuffers(file_) && GetLastError() != ERROR_INVALID_FUNCTION) fail_to_write(path_);
  set_vanishing(file_, false);
  CloseHandle(std::exchange(file_, nullptr));
  // A virus scanner or an indexer often holds a new file for a moment.
  constexpr int kTries = 20, kPauseMilliseconds = 100;
  for (int tried = 1; !MoveFileExW(temporary_.c_str(), path_.c_str(), MOVEFILE_REPLACE_EXISTING); ++tried) {
    if (tried == kTries) fail_to_write(path_, "close the program that has it open, or choose another name");
    Sleep(kPauseMilliseconds);
  }
  temporary_.clear();
}

FileLock::FileLock(const Path& path) : file_(open_file(path, GENERIC_READ | GENERIC_WRITE, OPEN_ALWAYS)) {
  if (file_ == nullptr) fail_to_write(path);
  const auto lock = [&](DWORD flags) {
    OVERLAPPED from_start = {};
    return LockFileEx(file_, LOCKFILE_EXCLUSIVE_LOCK | flags, 0, 1, 0, &from_start) != 0;
  };
  // Any other error means a file system without locks, where going ahead is the only choice.
  if (lock(LOCKFILE_FAIL_IMMEDIATELY) || GetLastError() != ERROR_LOCK_VIOLATION) return;
  log_info("waiting for another ruddle that is working in {}", path.parent_path().string());
  lock(0);
}

FileLock::~FileLock() {
  UnlockFile(file_, 0, 0, 1, 0);
  CloseHandle(file_);
}

}  // namespace ruddle
