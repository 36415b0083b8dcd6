#pragma once

#include <cstdint>
#include <map>
#include <optional>

#include "cli/command_line.h"
#include "engine/request.h"
#include "models/model.h"
#include "store/model_presets.h"

namespace ruddle::cli {

class SamplingFlags {
 public:
  void add_to(CommandLine& line);
  // Refuses invalid values as wrong usage, without waiting for the model.
  void check() const;
  // For the flags that weren't given.
  void fill_from(const ModelPresets& presets);
  // Each value is the flag's, or else the model's, or else llama.cpp's default.
  Sampler sampler(const SamplingDefaults& model) const;
  bool has_seed() const { return seed_.value_or(-1) != -1; }

 private:
  SamplingDefaults given_;
  std::optional<float> frequency_penalty_;
  std::optional<float> presence_penalty_;
  std::optional<int64_t> seed_;
  std::map<Token, float> logit_bias_;
};

}  // namespace ruddle::cli
