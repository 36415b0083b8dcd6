#include "backends/gpu/kernel_source.h"

#include <sstream>

#include "backends/gpu/embedded_kernels.h"
#include "base/error.h"

namespace ruddle::gpu {
namespace {

std::vector<std::string> split(const std::string& text, char separator) {
  std::vector<std::string> pieces;
  std::istringstream stream(text);
  for (std::string piece; std::getline(stream, piece, separator);) pieces.push_back(piece);
  return pieces;
}

KernelSource unpack_source() {
  const auto archive = unpack_archive(std::as_bytes(embedded_source()));
  if (!archive) fail("the kernel source in this program is damaged; install Ruddle again");
  KernelSource source = {.flags = split(archive->at("flags"), '\n'), .hash = archive_hash(*archive)};
  for (const std::string& line : split(archive->at("modules"), '\n')) {
    const std::vector<std::string> fields = split(line, ':');
    source.modules.push_back({fields.at(0), "backends/gpu/kernels/" + fields.at(1), fields.at(2)});
  }
  constexpr std::string_view kFolder = "src/";
  for (const auto& [name, contents] : *archive) {
    if (name.starts_with(kFolder)) source.files[name.substr(kFolder.size())] = contents;
  }
  return source;
}

}  // namespace

const KernelSource& kernel_source() {
  static const KernelSource kSource = unpack_source();
  return kSource;
}

}  // namespace ruddle::gpu
