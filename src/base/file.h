// Reading and writing whole files. Failures name the file and the system's reason.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "base/platform.h"

namespace ruddle {

using Path = std::filesystem::path;

// The bytes as they are. Pipes work too.
std::string read_file(const Path& path);
// UTF-8 without a byte-order mark, from UTF-8 or UTF-16. Line ends are left as they are.
std::string read_text_file(const Path& path);
// The same for bytes that have been read already.
std::string decode_text(std::string text, const Path& path);
// `read_some` returns 0 at the end.
std::string read_to_end(const std::function<size_t(std::span<std::byte>)>& read_some);
// Replaces the file in one step.
void write_file(const Path& path, std::string_view contents);

// The platform's folder for this user's caches.
Path user_cache_folder();
Path home_folder();

// A file that appears under its name only on commit(), complete.
class OutputFile {
 public:
  enum class Unfinished {
    kVanishes,  // Nothing is left behind.
    kResumes,   // PATH.partial stays, and the next OutputFile for the path appends to it.
  };

  explicit OutputFile(Path path, Unfinished unfinished = Unfinished::kVanishes);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  uint64_t size() const { return size_; }
  // Where a kResumes file's bytes are until commit().
  const Path& partial_path() const { return temporary_; }

  void write(std::span<const std::byte> bytes);
  void write(std::string_view text) { write(std::as_bytes(std::span(text))); }
  void clear();
  void commit();

 private:
  void open();
  Path unused_name() const;
  bool leaves_nothing() const {
    return !temporary_.empty() && (unfinished_ == Unfinished::kVanishes || size_ == 0);
  }

  Path path_;
  Path temporary_;
  Unfinished unfinished_;
  NativeHandle file_ = {};
  uint64_t size_ = 0;
};

// Keeps other processes out while it lives. Waits, with a note in the log, if one holds the lock.
class FileLock {
 public:
  explicit FileLock(const Path& path);
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  ~FileLock();

 private:
  NativeHandle file_;
};

}  // namespace ruddle
