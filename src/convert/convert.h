// Turns a Hugging Face folder into one GGUF file.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"
#include "formats/gguf_writer.h"
#include "quant/weight_type.h"

namespace ruddle {

class Safetensors;
struct ModelConfig;

// Raised whenever the same folder would convert to a different file, so that stored conversions are redone.
inline constexpr int kConverterVersion = 1;

struct ConvertOptions {
  // Of the matrices; vectors stay F32. By default BF16 for a BF16 source, and otherwise F16.
  std::optional<WeightType> type;
  int threads = 0;   // 0 chooses.
  std::string name;  // For general.name. By default the folder's.
  Path adapter;      // If not empty, the folder of a LoRA adapter to merge.
};

void convert_checkpoint(const Path& folder, const Path& output, const ConvertOptions& options);
// What that would write, less the tokenizer and templates. The checkpoint's weights may be blank.
GgufLayout converted_layout(ModelConfig config, const Safetensors& checkpoint, const ConvertOptions& options);

// In any letter case. Empty for a name that isn't in conversion_type_names().
std::optional<WeightType> parse_conversion_type(std::string_view name);
std::string conversion_type_names();

// Whether conversion may read the file at this path, which is relative to the folder and has forward slashes.
bool is_checkpoint_file(std::string_view relative_path);
// Those that `folder` holds, sorted.
std::vector<std::string> checkpoint_files_in(const Path& folder);

// The name that people know a folder's model by.
std::string checkpoint_name(const Path& folder);

}  // namespace ruddle
