#include "convert/checkpoint_files.h"

#include <algorithm>
#include <array>
#include <set>

#include "convert/chat_metadata.h"
#include "convert/pooling_modules.h"

namespace ruddle {

bool is_checkpoint_file(std::string_view relative_path) {
  constexpr auto kSettings = std::to_array<std::string_view>(
      {"adapter_config.json", "added_tokens.json", "chat_template.jinja", "chat_template.json", "config.json",
       "generation_config.json", "model.safetensors.index.json", "special_tokens_map.json", "tokenizer.json",
       "tokenizer.model", "tokenizer_config.json", "vocab.txt"});
  if (relative_path == kModulesFile || relative_path == kPoolingFile) return true;
  if (const size_t slash = relative_path.rfind('/'); slash != std::string_view::npos) {
    return relative_path.substr(0, slash) == kExtraTemplatesFolder && relative_path.ends_with(".jinja");
  }
  // Mistral's repositories hold the weights a second time, as consolidated.safetensors.
  return std::ranges::find(kSettings, relative_path) != kSettings.end() ||
         (relative_path.ends_with(".safetensors") && !relative_path.starts_with("consolidated"));
}

std::vector<std::string> checkpoint_files_in(const Path& folder) {
  std::set<std::string> names;
  for (const Path& subfolder : {Path(), Path(kExtraTemplatesFolder), Path(kPoolingFolder)}) {
    std::error_code error;
    for (const auto& entry : std::filesystem::directory_iterator(folder / subfolder, error)) {
      const std::string name = (subfolder / entry.path().filename()).generic_string();
      if (is_checkpoint_file(name)) names.insert(name);
    }
  }
  return {names.begin(), names.end()};
}

std::string checkpoint_name(const Path& folder) {
  const Path full = std::filesystem::canonical(folder);
  // Hugging Face's cache: models--OWNER--NAME/snapshots/COMMIT
  const std::string cached = full.parent_path().parent_path().filename().string();
  return cached.starts_with("models--") ? cached.substr(cached.rfind("--") + 2) : full.filename().string();
}

}  // namespace ruddle
