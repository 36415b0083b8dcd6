#pragma once

#include <string>
#include <string_view>

#include "base/file.h"

namespace ruddle {

// 16 hex digits that stand for `text` in a folder's name.
std::string short_hash(std::string_view text);

// The hub gives a large file's SHA-256, and a small one's Git object id. Their lengths tell them apart.
bool is_checksum(std::string_view text);
bool has_checksum(const Path& path, std::string_view checksum);

}  // namespace ruddle
