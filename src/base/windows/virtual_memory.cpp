#include "base/virtual_memory.h"

#include <random>

#include "base/log.h"
#include "base/units.h"
#include "base/windows/win32.h"

// After windows.h.
#include <winioctl.h>

namespace ruddle::pages {
namespace {

Range map(const Handle& file, size_t size, bool writable) {
  const Handle section(
      CreateFileMappingW(file.value, nullptr, writable ? PAGE_READWRITE : PAGE_READONLY, 0, 0, nullptr));
  if (section.value == nullptr) return {};
  void* address = MapViewOfFile(section.value, writable ? FILE_MAP_WRITE : FILE_MAP_READ, 0, 0, size);
  return address == nullptr ? Range() : Range(static_cast<std::byte*>(address), size);
}

}  // namespace

Range map_file(const Path& path, bool copy) {
  const Handle file = open_to_read(path);
  LARGE_INTEGER length = {};
  if (GetFileType(file.value) != FILE_TYPE_DISK || !GetFileSizeEx(file.value, &length))
    fail("{} is not an ordinary file; name a file on disk", path.string());
  const size_t size = length.QuadPart;
  if (size == 0) return {};
  const Range range = copy ? allocate(size, true) : map(file, size, false);
  if (range.empty()) fail_to_map(path, size, copy, last_system_error());
  if (copy) fill(range, path, [&](Range rest) { return read_some(file, rest, path); });
  return range;
}

// Windows charges for all memory that can be read, but not for a sparse file's holes.
Range map_zeros(size_t size, const Path& name) {
  const Path path = Path(wide_result([](wchar_t* text, DWORD room) { return GetTempPathW(room, text); })) /
                    fmt::format("ruddle-{:08x}.tmp", std::random_device()());
  const Handle file(open_file(path, GENERIC_READ | GENERIC_WRITE, CREATE_NEW,
                              FILE_ATTRIBUTE_TEMPORARY | FILE_FLAG_DELETE_ON_CLOSE));
  DWORD unused = 0;
  Range range;
  if (file.value != nullptr &&
      DeviceIoControl(file.value, FSCTL_SET_SPARSE, nullptr, 0, nullptr, 0, &unused, nullptr) &&
      SetFilePointerEx(file.value, {.QuadPart = static_cast<LONGLONG>(size)}, nullptr, FILE_BEGIN) &&
      SetEndOfFile(file.value))
    range = map(file, size, true);
  if (range.empty()) {
    const std::string reason = last_system_error();
    fail("can't make an empty stand-in for {}: {}; set TMP to a folder on an NTFS disk", name.string(),
         reason);
  }
  return range;
}

void make_writable(Range /*range*/, const Path& /*name*/) {}

// Large pages need a privilege that users don't have.
Range allocate(size_t size, bool /*huge*/) {
  void* address = VirtualAlloc(nullptr, size, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
  return address == nullptr ? Range() : Range(static_cast<std::byte*>(address), size);
}

void unmap(Range range) {
  MEMORY_BASIC_INFORMATION region = {};
  VirtualQuery(range.data(), &region, sizeof region);
  region.Type == MEM_MAPPED ? UnmapViewOfFile(range.data()) : VirtualFree(range.data(), 0, MEM_RELEASE);
}

// A process may lock only a little less than its smallest working set.
bool lock(Range range, const Path& name) {
  SIZE_T least = 0, most = 0;
  const size_t more = range.size() + kMiB;
  if (GetProcessWorkingSetSize(GetCurrentProcess(), &least, &most) &&
      SetProcessWorkingSetSize(GetCurrentProcess(), least + more, most + more) &&
      VirtualLock(range.data(), range.size()))
    return true;
  const std::string reason = last_system_error();
  log_warning("can't lock the {} of {} in memory: {}; going on without --mlock", format_bytes(range.size()),
              name.string(), reason);
  return false;
}

// That is what unlocking does to pages that aren't locked.
void release(Range range) { VirtualUnlock(range.data(), range.size()); }

}  // namespace ruddle::pages
