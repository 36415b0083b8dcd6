// What a folder of the store holds, or was made from.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/file.h"

namespace ruddle {

struct FileRecord {
  std::string path;  // Relative, with forward slashes.
  uint64_t size = 0;
  std::string stamp;  // Changes with the contents: the hub's checksum, or a local file's time.

  bool operator==(const FileRecord&) const = default;
};

struct LocalCopy {
  Path folder;
  std::vector<FileRecord> files;  // As selected.
};

struct Manifest {
  std::string source;
  std::vector<FileRecord> files;

  bool operator==(const Manifest&) const = default;
};

// Empty for one that is absent, damaged or of another version: all that it describes can be made again.
std::optional<Manifest> read_manifest(const Path& path);
void write_manifest(const Path& path, const Manifest& manifest);

// True if the path stays inside any folder that it is joined to, on every system.
bool is_contained_path(std::string_view path);

}  // namespace ruddle
