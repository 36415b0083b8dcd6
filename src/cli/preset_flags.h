#pragma once

#include <optional>

#include "cli/model_flags.h"
#include "cli/sampling_flags.h"
#include "store/model_presets.h"

namespace ruddle::cli {

// Fills the flags that `run` and `serve` share, where they weren't given, from the model's presets. Returns
// those for the rest.
inline ModelPresets apply_presets(ModelFlags& model, SamplingFlags& sampling, std::optional<int>& max_tokens,
                                  bool needs_template) {
  ModelPresets presets = read_presets(model.model, needs_template);
  sampling.fill_from(presets);
  if (!max_tokens) max_tokens = presets.max_tokens;
  if (!model.plan.context) model.plan.context = presets.context;
  if (presets.chat_template) {
    std::vector<std::string>& overrides = model.file.overrides;  // The user's come later, and so win.
    overrides.insert(overrides.begin(), "tokenizer.chat_template=str:" + *presets.chat_template);
  }
  return presets;
}

}  // namespace ruddle::cli
