#pragma once

#include <cstdint>
#include <map>

#include "cli/command_line.h"
#include "engine/request.h"
#include "models/model.h"

namespace ruddle::cli {

class SamplingFlags {
 public:
  void add_to(CommandLine& line);
  // Refuses invalid values as wrong usage, without waiting for the model.
  void check() const;
  // Each value is the flag's, or else the model's, or else llama.cpp's default.
  Sampler sampler(const SamplingDefaults& model) const;
  bool has_seed() const { return seed_ != -1; }

 private:
  SamplingDefaults given_;
  float frequency_penalty_ = 0;
  float presence_penalty_ = 0;
  int64_t seed_ = -1;
  std::map<Token, float> logit_bias_;
};

}  // namespace ruddle::cli
