#include "store/ollama_store.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/ascii.h"
#include "base/error.h"
#include "base/log.h"
#include "base/ollama_folders.h"
#include "base/printable.h"
#include "formats/json_value.h"
#include "store/checksum.h"

namespace ruddle {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kOwnHost = "registry.ollama.ai/";
constexpr std::string_view kOwnNamespace = "library/";
constexpr int kManifestDepth = 4;  // manifests/HOST/NAMESPACE/NAME/TAG

// One spelling for all the ways to write a name.
std::string usual_name(std::string_view name) {
  for (const auto& [part, slashes] : {std::pair(kOwnHost, 2), std::pair(kOwnNamespace, 1)}) {
    if (ascii_lowercase(name).starts_with(part) && std::ranges::count(name, '/') == slashes)
      name.remove_prefix(part.size());
  }
  const size_t last_mark = name.find_last_of(":/");  // A host may have a port.
  const bool has_tag = last_mark != std::string_view::npos && name[last_mark] == ':';
  return fmt::format("{}{}{}", kOllamaPrefix, name, has_tag ? "" : ":latest");
}

void collect_manifests(const Path& folder, int depth, std::vector<Path>& manifests,
                       std::vector<std::string>& problems) {
  std::error_code error;
  for (const auto& entry : fs::directory_iterator(folder, error)) {
    if (entry.path().filename().string().starts_with('.')) continue;
    if (depth == 1) {
      manifests.push_back(entry.path());
    } else {
      collect_manifests(entry.path(), depth - 1, manifests, problems);
    }
  }
  if (error && error != std::errc::no_such_file_or_directory && error != std::errc::not_a_directory) {
    problems.push_back(fmt::format("can't list {}: {}; join the group that owns it, or set OLLAMA_MODELS",
                                   folder.string(), error.message()));
  }
}

// The file's name is made from hex digits alone, so no digest leads out of the store.
Path blob_of(const JsonValue& layer, const Path& store) {
  const std::string digest = layer["digest"].string();
  const bool is_sha256 = digest.starts_with("sha256:") || digest.starts_with("sha256-");
  const std::string digits = is_sha256 ? digest.substr(std::string_view("sha256:").size()) : "";
  if (!is_checksum(digits))
    layer["digest"].reject(", not a SHA-256 digest; pull the model again with Ollama");

  Path blob = store / "blobs" / ("sha256-" + digits);
  std::error_code error;
  const auto size = static_cast<int64_t>(fs::file_size(blob, error));
  if (error) fail("can't read {}: {}; pull the model again with Ollama", blob.string(), error.message());
  if (const int64_t expected = layer["size"].integer(size); size != expected)
    fail("{} has {} bytes, not {}; pull the model again with Ollama", blob.string(), size, expected);
  return blob;
}

// Most models need nothing from this blob, so it may be missing, as in a store that was copied by hand.
std::string renderer_in(const JsonValue& config, const Path& store) {
  try {
    return config ? JsonValue::read(blob_of(config, store))["renderer"].string("") : "";
  } catch (const Error& error) {
    log_debug("can't read the model's config: {}", error.what());
    return "";
  }
}

}  // namespace

std::vector<OllamaEntry> ollama_entries(std::vector<std::string>& problems) {
  std::vector<OllamaEntry> entries;
  for (const Path& store : ollama_folders()) {
    std::vector<Path> manifests;
    collect_manifests(store / "manifests", kManifestDepth, manifests, problems);
    std::ranges::sort(manifests);
    for (const Path& manifest : manifests) {
      const Path model = manifest.parent_path().lexically_relative(store / "manifests");
      std::string name = usual_name(model.generic_string() + ':' + manifest.filename().string());
      if (std::ranges::count(entries, name, &OllamaEntry::name) == 0)
        entries.push_back({std::move(name), store, manifest});
    }
  }
  return entries;
}

OllamaModel OllamaModel::find(std::string_view text) {
  const std::string name = usual_name(text.substr(kOllamaPrefix.size()));
  std::vector<std::string> problems;
  std::vector<std::string> other_tags;
  const std::string wanted = ascii_lowercase(name);
  for (const OllamaEntry& entry : ollama_entries(problems)) {
    const std::string candidate = ascii_lowercase(entry.name);
    if (candidate == wanted) return read(entry);
    if (candidate.starts_with(wanted.substr(0, wanted.rfind(':') + 1))) other_tags.push_back(entry.name);
  }
  if (!other_tags.empty())
    fail("Ollama has no {}; name one of {}", printable(name), fmt::join(other_tags, ", "));
  if (!problems.empty()) fail("{} was not found: {}", printable(name), problems.front());
  std::vector<std::string> folders;
  for (const Path& folder : ollama_folders()) folders.push_back(folder.string());
  fail("{} is not in {}; get it with `ollama pull`, set OLLAMA_MODELS, or see `ruddle list`", printable(name),
       fmt::join(folders, " or "));
}

OllamaModel OllamaModel::read(const OllamaEntry& entry) {
  OllamaModel model{entry.name};
  try {
    const JsonValue manifest = JsonValue::read(entry.manifest);
    for (const JsonValue& layer : manifest["layers"].items()) {
      const std::string type = layer["mediaType"].string();
      std::string kind = type.substr(type.rfind('.') + 1);
      if (kind == "license") continue;
      if (kind != "model") {
        model.layers.push_back({std::move(kind), blob_of(layer, entry.store)});
      } else if (model.weights.empty()) {
        model.weights = blob_of(layer, entry.store);
      } else {
        fail("it has several model files; name the GGUF files that it was made from");
      }
    }
    if (model.weights.empty())
      fail("it has no GGUF file, as cloud and safetensors models don't; use another tag");
    model.renderer = renderer_in(manifest["config"], entry.store);
  } catch (const Error& error) {
    fail("{}: {}", printable(entry.name), error.what());
  }
  return model;
}

}  // namespace ruddle
