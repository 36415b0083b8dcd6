// The system's calls for pages, on which MappedFile and ReservedMemory are built.
#pragma once

#include <cstddef>
#include <span>

#include "base/file.h"

namespace ruddle::pages {

using Range = std::span<std::byte>;

// Read-only, or else a copy in the process's own memory. Empty for an empty file.
Range map_file(const Path& path, bool copy);
// Zeros that count against no limit on memory, and that can be written only after make_writable().
Range map_zeros(size_t size, const Path& name);
void make_writable(Range range, const Path& name);
// Zeroed and writable. Empty if the system refuses.
Range allocate(size_t size, bool huge);
// Takes a whole range from one of the above.
void unmap(Range range);

// Warns if the system refuses.
bool lock(Range range, const Path& name);
// Takes mapped pages out of the resident set.
void release(Range range);

// For each system's map_file(). If filling fails, the range is unmapped.
[[noreturn]] void fail_to_map(const Path& path, size_t size, bool copy, const std::string& reason);
void fill(Range range, const Path& path, const std::function<size_t(Range)>& read_some);

}  // namespace ruddle::pages
