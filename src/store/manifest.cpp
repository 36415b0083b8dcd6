#include "store/manifest.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/log.h"
#include "formats/json_value.h"

namespace ruddle {
namespace {

constexpr int kManifestVersion = 1;

}  // namespace

std::optional<Manifest> read_manifest(const Path& path) {
  try {
    const JsonValue json = JsonValue::read_if_present(path);
    if (json["version"].integer(0) != kManifestVersion) return std::nullopt;
    Manifest manifest{json["source"].string()};
    for (const JsonValue& file : json["files"].items()) {
      manifest.files.push_back(
          {file["path"].string(), static_cast<uint64_t>(file["size"].integer()), file["stamp"].string()});
      if (!is_contained_path(manifest.files.back().path)) file.reject(", outside its folder");
    }
    return manifest;
  } catch (const Error& error) {
    log_debug("ignoring a manifest: {}", error.what());
    return std::nullopt;
  }
}

void write_manifest(const Path& path, const Manifest& manifest) {
  nlohmann::json files = nlohmann::json::array();
  for (const FileRecord& file : manifest.files) {
    files.push_back({{"path", file.path}, {"size", file.size}, {"stamp", file.stamp}});
  }
  const nlohmann::json json = {{"version", kManifestVersion}, {"source", manifest.source}, {"files", files}};
  write_file(path, json.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + '\n');
}

bool is_contained_path(std::string_view path) {
  const auto is_forbidden = [](unsigned char byte) { return byte < ' ' || byte == '\\' || byte == ':'; };
  if (std::any_of(path.begin(), path.end(), is_forbidden)) return false;
  const std::string fenced = fmt::format("/{}/", path);
  // Windows drops the dots and spaces that end a name, which also rules out "." and "..".
  return fenced.find("//") == std::string::npos && fenced.find("./") == std::string::npos &&
         fenced.find(" /") == std::string::npos;
}

}  // namespace ruddle
