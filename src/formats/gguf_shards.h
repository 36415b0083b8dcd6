// How the files of a split model are named: STEM-00002-of-00005.gguf.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"

namespace ruddle {

struct ShardName {
  std::string stem;
  int number = 1;  // From 1.
  int count = 1;

  static std::optional<ShardName> parse(std::string_view name);
  std::string sibling(int sibling_number) const;
};

// One name for each model among `names`: whole files and first shards, without vision projectors.
std::vector<std::string> gguf_models_among(const std::vector<std::string>& names);
std::vector<std::string> gguf_models_in(const Path& folder);

}  // namespace ruddle
