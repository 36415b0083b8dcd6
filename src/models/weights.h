#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "formats/gguf.h"
#include "models/family.h"
#include "ops/program.h"

namespace ruddle {

// A file's tensors, checked against a family's list.
class Weights {
 public:
  // Fails, naming the tensor, if one is missing, unknown, misshapen or of a type that Ruddle doesn't run.
  Weights(const Gguf& gguf, std::span<const TensorSpec> specs);

  // For a tensor that the list requires.
  const Weight& get(std::string_view name) const;
  std::optional<Weight> find(std::string_view name) const;

 private:
  std::map<std::string, Weight, std::less<>> weights_;
};

}  // namespace ruddle
