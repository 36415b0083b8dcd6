#include "backends/gpu/kernel_archive.h"

#include <xxhash.h>
#include <zstd.h>

#include <charconv>
#include <memory>

#include "base/error.h"
#include "base/units.h"

namespace ruddle::gpu {
namespace {

// Far more than any target's kernels. It keeps a damaged size from being allocated.
constexpr size_t kLargestArchive = 256 * kMiB;

std::string join_entries(const Archive& archive) {
  std::string text;
  for (const auto& [name, contents] : archive)
    text += fmt::format("{}\n{}\n", name, contents.size()) + contents;
  return text;
}

std::optional<std::string_view> take_line(std::string_view& text) {
  const size_t end = text.find('\n');
  if (end == std::string_view::npos) return std::nullopt;
  const std::string_view line = text.substr(0, end);
  text.remove_prefix(end + 1);
  return line;
}

}  // namespace

std::string pack_archive(const Archive& archive) {
  const std::string text = join_entries(archive);
  const std::unique_ptr<ZSTD_CCtx, decltype(&ZSTD_freeCCtx)> context(ZSTD_createCCtx(), ZSTD_freeCCtx);
  ZSTD_CCtx_setParameter(context.get(), ZSTD_c_checksumFlag, 1);
  std::string packed(ZSTD_compressBound(text.size()), '\0');
  const size_t size = ZSTD_compress2(context.get(), packed.data(), packed.size(), text.data(), text.size());
  RUDDLE_INVARIANT(!ZSTD_isError(size));
  packed.resize(size);
  return packed;
}

std::optional<std::string> decompress(std::span<const std::byte> frame) {
  const size_t size = ZSTD_getFrameContentSize(frame.data(), frame.size());
  if (size > kLargestArchive) return std::nullopt;
  std::string bytes(size, '\0');
  if (ZSTD_decompress(bytes.data(), size, frame.data(), frame.size()) != size) return std::nullopt;
  return bytes;
}

std::optional<Archive> unpack_archive(std::span<const std::byte> packed) {
  const auto text = decompress(packed);
  if (!text) return std::nullopt;
  Archive archive;
  for (std::string_view rest = *text; !rest.empty();) {
    const auto name = take_line(rest);
    const auto digits = take_line(rest);
    if (!name || !digits) return std::nullopt;
    size_t size = 0;
    const auto parsed = std::from_chars(digits->data(), digits->data() + digits->size(), size);
    if (parsed.ec != std::errc() || size > rest.size()) return std::nullopt;
    archive.emplace(*name, rest.substr(0, size));
    rest.remove_prefix(size);
  }
  return archive;
}

std::string archive_hash(const Archive& archive) {
  const std::string text = join_entries(archive);
  return fmt::format("{:016x}", XXH3_64bits(text.data(), text.size()));
}

}  // namespace ruddle::gpu
