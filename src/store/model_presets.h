// The settings that come with a model but outside its GGUF file, as Ollama's do.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "models/model.h"
#include "text/chat/chat.h"

namespace ruddle {

struct ModelPresets {
  std::optional<std::string> system_prompt;
  ChatMessages messages;  // Every chat starts with these.
  std::vector<std::string> stop_strings;
  SamplingDefaults sampling;
  std::optional<float> frequency_penalty;
  std::optional<float> presence_penalty;
  std::optional<int64_t> seed;
  std::optional<int> context;
  std::optional<int> max_tokens;             // -1 is no limit.
  std::optional<std::string> chat_template;  // In Jinja, for a GGUF file that has none.
};

// Empty unless `model` is ollama:NAME. Logs what it leaves unused, and if `needs_template`, which one
// applies.
ModelPresets read_presets(std::string_view model, bool needs_template);

}  // namespace ruddle
