#include "base/virtual_memory.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include "base/log.h"
#include "base/posix/descriptor.h"
#include "base/units.h"

namespace ruddle::pages {
namespace {

Range map(size_t size, int protection, int flags, int descriptor = -1) {
  void* address = mmap(nullptr, size, protection, flags, descriptor, 0);
  return address == MAP_FAILED ? Range() : Range(static_cast<std::byte*>(address), size);
}

Range from_start_of_page(Range range) {
  const size_t lead = reinterpret_cast<uintptr_t>(range.data()) % sysconf(_SC_PAGESIZE);
  return {range.data() - lead, lead + range.size()};
}

}  // namespace

Range map_file(const Path& path, bool copy) {
  const Descriptor file = open_to_read(path, O_NONBLOCK);  // Or a pipe would wait for a writer.
  struct stat status = {};
  if (fstat(file.number, &status) != 0) fail_to_read(path);
  if (!S_ISREG(status.st_mode)) fail("{} is not an ordinary file; name a file on disk", path.string());
  const size_t size = status.st_size;
  if (size == 0) return {};
  const Range range = copy ? allocate(size, true) : map(size, PROT_READ, MAP_SHARED, file.number);
  if (range.empty()) fail_to_map(path, size, copy, last_system_error());
  if (copy) fill(range, path, [&](Range rest) { return read_some(file, rest, path); });
  return range;
}

Range map_zeros(size_t size, const Path& name) {
  // No overcommit policy counts memory that can't be written.
  const Range range = map(size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE);
  if (range.empty()) {
    fail("can't reserve addresses for the {} of {}: {}; raise `ulimit -v`", format_bytes(size), name.string(),
         last_system_error());
  }
  return range;
}

void make_writable(Range range, const Path& name) {
  const Range whole = from_start_of_page(range);
  if (mprotect(whole.data(), whole.size(), PROT_READ | PROT_WRITE) != 0)
    fail("can't hold {} of {}: {}; free some memory", format_bytes(range.size()), name.string(),
         last_system_error());
}

Range allocate(size_t size, bool huge) {
  const Range range = map(size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS);
  if (huge && !range.empty()) madvise(range.data(), size, MADV_HUGEPAGE);
  return range;
}

void unmap(Range range) { munmap(range.data(), range.size()); }

bool lock(Range range, const Path& name) {
  if (mlock(range.data(), range.size()) == 0) return true;
  log_warning(
      "can't lock the {} of {} in memory: {}; going on without --mlock, which needs a higher `ulimit -l`",
      format_bytes(range.size()), name.string(), last_system_error());
  return false;
}

void release(Range range) {
  const Range whole = from_start_of_page(range);
  madvise(whole.data(), whole.size(), MADV_DONTNEED);
}

}  // namespace ruddle::pages
