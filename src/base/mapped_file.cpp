#include "base/mapped_file.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstdint>
#include <map>
#include <mutex>
#include <utility>

#include "base/descriptor.h"
#include "base/log.h"
#include "base/units.h"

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

}  // namespace

void MappedFile::Unmap::operator()(std::byte* data) const {
  const std::scoped_lock lock(releasable().mutex);
  releasable().end_by_start.erase(reinterpret_cast<uintptr_t>(data));
  munmap(data, size);
}

MappedFile::MappedFile(Path path, MappingOptions options) : path_(std::move(path)) {
  const Descriptor file = open_to_read(path_, O_NONBLOCK);  // Or a pipe would wait for a writer.
  struct stat status = {};
  if (fstat(file.number, &status) != 0) fail_to_read(path_);
  if (!S_ISREG(status.st_mode)) fail("{} is not an ordinary file; name a file on disk", path_.string());
  const size_t size = status.st_size;
  if (size == 0) return;

  void* address = options.mmap
                      ? mmap(nullptr, size, PROT_READ, MAP_SHARED, file.number, 0)
                      : mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (address == MAP_FAILED) {
    fail("can't map the {} of {}: {}; try {} --no-mmap", format_bytes(size), path_.string(),
         last_system_error(), options.mmap ? "with" : "without");
  }
  data_ = {static_cast<std::byte*>(address), Unmap{size}};

  if (!options.mmap) {
    madvise(address, size, MADV_HUGEPAGE);
    for (std::span rest(data_.get(), size); !rest.empty();) {
      const size_t count = read_some(file, rest, path_);
      if (count == 0) fail("{} shrank while it was being read; try again", path_.string());
      rest = rest.subspan(count);
    }
  }
  const bool is_locked = options.mlock && mlock(address, size) == 0;
  // Few systems allow it by default, and llama.cpp's users have the flag in their scripts regardless.
  if (options.mlock && !is_locked) {
    log_warning(
        "can't lock the {} of {} in memory: {}; going on without --mlock, which needs a higher `ulimit -l`",
        format_bytes(size), path_.string(), last_system_error());
  }
  if (options.mmap && !is_locked) {
    const auto start = reinterpret_cast<uintptr_t>(address);
    const std::scoped_lock lock(releasable().mutex);
    releasable().end_by_start[start] = start + size;
  }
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
  if (end <= start) return;
  const uintptr_t first_page = start - start % sysconf(_SC_PAGESIZE);
  madvise(reinterpret_cast<void*>(first_page), end - first_page, MADV_DONTNEED);
}

MappedFile MappedFile::blank(Path name, size_t size) {
  MappedFile file;
  file.path_ = std::move(name);
  if (size == 0) return file;
  // No overcommit policy counts memory that can't be written.
  void* address = mmap(nullptr, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (address == MAP_FAILED) {
    fail("can't reserve addresses for the {} of {}: {}; raise `ulimit -v`", format_bytes(size),
         file.path_.string(), last_system_error());
  }
  file.data_ = {static_cast<std::byte*>(address), Unmap{size}};
  const auto start = reinterpret_cast<uintptr_t>(address);
  const std::scoped_lock lock(releasable().mutex);
  releasable().end_by_start[start] = start + size;
  return file;
}

void MappedFile::fill_blank(size_t offset, std::span<const std::byte> contents) {
  RUDDLE_INVARIANT(offset <= bytes().size() && contents.size() <= bytes().size() - offset);
  if (contents.empty()) return;
  const size_t lead = offset % sysconf(_SC_PAGESIZE);
  if (mprotect(data_.get() + offset - lead, lead + contents.size(), PROT_READ | PROT_WRITE) != 0) {
    fail("can't hold {} of {}: {}; free some memory", format_bytes(contents.size()), path_.string(),
         last_system_error());
  }
  std::ranges::copy(contents, data_.get() + offset);
}

}  // namespace ruddle
