#include "formats/gguf_shards.h"

#include <algorithm>
#include <set>

#include "base/error.h"

namespace ruddle {

std::optional<ShardName> ShardName::parse(std::string_view name) {
  constexpr std::string_view kPattern = "-#####-of-#####.gguf";
  if (name.size() < kPattern.size()) return std::nullopt;
  const size_t stem_size = name.size() - kPattern.size();
  const std::string suffix(name.substr(stem_size));
  const auto matches = [](char pattern, char c) {
    return pattern == '#' ? c >= '0' && c <= '9' : c == pattern;
  };
  if (!std::equal(kPattern.begin(), kPattern.end(), suffix.begin(), matches)) return std::nullopt;
  return ShardName{std::string(name.substr(0, stem_size)), std::stoi(suffix.substr(1, 5)),
                   std::stoi(suffix.substr(10, 5))};
}

std::string ShardName::sibling(int sibling_number) const {
  return fmt::format("{}-{:05}-of-{:05}.gguf", stem, sibling_number, count);
}

std::vector<std::string> gguf_models_among(const std::vector<std::string>& names) {
  std::set<std::string> models;
  for (const std::string& name : names) {
    // macOS leaves a hidden "._" twin beside each file on a foreign disk.
    if (!name.ends_with(".gguf") || name.starts_with('.') || name.find("mmproj") != std::string::npos)
      continue;
    const auto shard = ShardName::parse(name);
    models.insert(shard ? shard->sibling(1) : name);
  }
  return {models.begin(), models.end()};
}

std::vector<std::string> gguf_models_in(const Path& folder) {
  std::error_code error;
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(folder, error)) {
    names.push_back(entry.path().filename().string());
  }
  if (error) fail("can't list {}: {}; check the path and its permissions", folder.string(), error.message());
  return gguf_models_among(names);
}

}  // namespace ruddle
