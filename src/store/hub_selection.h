// Which of a repository's files a name stands for.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "store/manifest.h"

namespace ruddle {

struct HubName {
  static constexpr std::string_view kPrefix = "hf:";

  std::string repository;  // "owner/name"
  std::string quant;       // In capitals. May be empty.

  // From hf:owner/name[:QUANT].
  static HubName parse(std::string_view text);

  std::string short_name() const { return repository.substr(repository.find('/') + 1); }
};

// A GGUF file with its shards in order, where the name asks for one that is there or the repository holds
// nothing else. Otherwise a checkpoint, config.json first.
std::vector<FileRecord> select_model(const HubName& name, const std::vector<FileRecord>& files);
std::vector<FileRecord> select_checkpoint(const HubName& name, const std::vector<FileRecord>& files);

}  // namespace ruddle
