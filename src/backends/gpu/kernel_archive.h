// Named pieces of kernel source or code, packed together. Each is a line with its name, a line with its
// size, and then its bytes. The whole is one zstd frame, with a checksum.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>

namespace ruddle::gpu {

using Archive = std::map<std::string, std::string, std::less<>>;

std::string pack_archive(const Archive& archive);

// Both give nothing for damaged data.
std::optional<Archive> unpack_archive(std::span<const std::byte> packed);
std::optional<std::string> decompress(std::span<const std::byte> frame);

// 16 hex digits that stand for the contents.
std::string archive_hash(const Archive& archive);

}  // namespace ruddle::gpu
