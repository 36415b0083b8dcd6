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

  std::string text() const { return std::string(kPrefix) + repository + (quant.empty() ? "" : ":") + quant; }
  std::string short_name() const { return repository.substr(repository.find('/') + 1); }
};

// Whether it can be a part of a HubName.
bool is_plain_name(std::string_view name);
bool holds_checkpoint(const std::vector<FileRecord>& files);
// In order. `model` is a whole file or any shard.
std::vector<FileRecord> shards_of(const std::string& model, const std::vector<FileRecord>& files);

// A GGUF file with its shards in order, where the name asks for one that is there or the repository holds
// nothing else. Otherwise a checkpoint, config.json first.
std::vector<FileRecord> select_model(const HubName& name, const std::vector<FileRecord>& files);
std::vector<FileRecord> select_checkpoint(const HubName& name, const std::vector<FileRecord>& files);

enum class Wanted { kModel, kCheckpoint };
std::vector<FileRecord> select_files(const HubName& name, Wanted wanted,
                                     const std::vector<FileRecord>& files);

}  // namespace ruddle
