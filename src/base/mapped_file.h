#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "base/file.h"

namespace ruddle {

struct MappingOptions {
  bool mmap = true;    // False reads the file into memory instead.
  bool mlock = false;  // Keeps it from being paged out.
};

// A whole file, read-only, at a page-aligned address that a move doesn't change.
class MappedFile {
 public:
  explicit MappedFile(Path path, MappingOptions options = {});

  const Path& path() const { return path_; }
  std::span<const std::byte> bytes() const { return {data_.get(), data_ ? data_.get_deleter().size : 0}; }

  // Stands in for a file that isn't here. It reads as zeros, and takes memory only where it is filled.
  // It counts as mapped from a file, as that one would, and releasing its pages may make them zeros again.
  static MappedFile blank(Path name, size_t size);
  void fill_blank(size_t offset, std::span<const std::byte> contents);

 private:
  MappedFile() = default;

  struct Unmap {
    size_t size;
    void operator()(std::byte* data) const;
  };

  Path path_;
  std::unique_ptr<std::byte, Unmap> data_;
};

// Whether `bytes` start in a file's mapping, rather than in memory that the process owns or has locked.
bool is_mapped_from_file(std::span<const std::byte> bytes);

// Takes `bytes` out of this process's resident set, for when a GPU has its copy. They stay readable, and
// come back from the file when touched. Does nothing to memory that isn't part of a MappedFile, or is locked.
void release_mapped_pages(std::span<const std::byte> bytes);

}  // namespace ruddle
