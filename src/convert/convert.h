// Turns a Hugging Face folder into a GGUF model.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/file.h"
#include "convert/encoding.h"

namespace ruddle {

class Safetensors;
struct ModelConfig;

// Raised whenever the same folder would convert to a different file, so that stored conversions are redone.
inline constexpr int kConverterVersion = 1;

struct ConvertOptions {
  std::optional<TypeMix> mix;  // By default BF16 for a BF16 source, and otherwise F16.
  bool keeps_f32 = false;      // Makes the default F32 for an F32 source.
  EncodingOptions encoding;
  std::string name;  // For general.name. By default the folder's.
  Path adapter;      // If not empty, the folder of a LoRA adapter to merge.
};

// Returns the files written.
std::vector<Path> convert_checkpoint(const Path& folder, const Path& output, const ConvertOptions& options);
// What that would write, less the tokenizer and templates. The checkpoint's weights may be blank.
GgufLayout converted_layout(ModelConfig config, const Safetensors& checkpoint, const ConvertOptions& options);

}  // namespace ruddle
