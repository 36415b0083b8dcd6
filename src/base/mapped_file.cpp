#include "base/mapped_file.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <mutex>
#include <utility>

#include "base/error.h"
#include "base/units.h"
#include "base/virtual_memory.h"

namespace ruddle {
namespace {

// The mappings whose pages can come back from their file. Releasing any other memory would zero it.
struct Releasable {
  std::mutex mutex;
  std::map<uintptr_t, uintptr_t> end_by_start;
};

Releasable& releasable() {
  static auto* const instance = new Releasable;  // Never destroyed, so that it outlives static MappedFiles.
  return *instance;
}

void note_releasable(pages::Range range) {
  const auto start = reinterpret_cast<uintptr_t>(range.data());
  const std::scoped_lock lock(releasable().mutex);
  releasable().end_by_start[start] = start + range.size();
}

}  // namespace

void pages::fail_to_map(const Path& path, size_t size, bool copy, const std::string& reason) {
  fail("can't map the {} of {}: {}; try {} --no-mmap", format_bytes(size), path.string(), reason,
       copy ? "without" : "with");
}

void pages::fill(Range range, const Path& path, const std::function<size_t(Range)>& read_some) {
  try {
    for (Range rest = range; !rest.empty();) {
      const size_t count = read_some(rest);
      if (count == 0) fail("{} shrank while it was being read; try again", path.string());
      rest = rest.subspan(count);
    }
  } catch (...) {
    unmap(range);
    throw;
  }
}

void MappedFile::Unmap::operator()(std::byte* data) const {
  const std::scoped_lock lock(releasable().mutex);
  releasable().end_by_start.erase(reinterpret_cast<uintptr_t>(data));
  pages::unmap({data, size});
}

MappedFile::MappedFile(Path path, MappingOptions options) : path_(std::move(path)) {
  const pages::Range range = pages::map_file(path_, !options.mmap);
  if (range.empty()) return;
  data_ = {range.data(), Unmap{range.size()}};
  // Few systems allow locking by default, and llama.cpp's users have the flag in their scripts regardless.
  const bool is_locked = options.mlock && pages::lock(range, path_);
  if (options.mmap && !is_locked) note_releasable(range);
}

bool is_mapped_from_file(std::span<const std::byte> bytes) {
  const auto start = reinterpret_cast<uintptr_t>(bytes.data());
  const std::scoped_lock lock(releasable().mutex);
  const auto after = releasable().end_by_start.upper_bound(start);
  return after != releasable().end_by_start.begin() && start < std::prev(after)->second;
}

void release_mapped_pages(std::span<const std::byte> bytes) {
  const auto start = reinterpret_cast<uintptr_t>(bytes.data());
  const std::scoped_lock lock(releasable().mutex);
  auto mapping = releasable().end_by_start.upper_bound(start);
  if (mapping == releasable().end_by_start.begin()) return;
  --mapping;
  const uintptr_t end = std::min(start + bytes.size(), mapping->second);
  if (end > start) pages::release({const_cast<std::byte*>(bytes.data()), end - start});
}

MappedFile MappedFile::blank(Path name, size_t size) {
  MappedFile file;
  file.path_ = std::move(name);
  if (size == 0) return file;
  const pages::Range range = pages::map_zeros(size, file.path_);
  file.data_ = {range.data(), Unmap{size}};
  note_releasable(range);
  return file;
}

void MappedFile::fill_blank(size_t offset, std::span<const std::byte> contents) {
  RUDDLE_INVARIANT(offset <= bytes().size() && contents.size() <= bytes().size() - offset);
  if (contents.empty()) return;
  pages::make_writable({data_.get() + offset, contents.size()}, path_);
  std::ranges::copy(contents, data_.get() + offset);
}

}  // namespace ruddle
