#include "formats/gguf.h"

#include <fmt/format.h>

#include <functional>
#include <numeric>

#include "base/error.h"
#include "formats/gguf_header.h"
#include "formats/gguf_shards.h"

namespace ruddle {
namespace {

Path only_model_in(const Path& folder) {
  const std::vector<std::string> models = gguf_models_in(folder);
  if (models.empty()) fail("{} holds no .gguf file; name a model's file or folder", folder.string());
  if (models.size() > 1) {
    fail("{} holds {} models ({}); name one of them", folder.string(), models.size(),
         printable(fmt::to_string(fmt::join(models, ", ")), 400));
  }
  return folder / models.front();
}

// Goes by the names alone, so that a missing shard is found before any is read.
std::vector<Path> list_shards(const Path& path) {
  const auto name = ShardName::parse(path.filename().string());
  if (!name || name->count < 2) return {path};
  std::vector<Path> shards;
  for (int number = 1; number <= name->count; ++number) {
    shards.push_back(path.parent_path() / name->sibling(number));
    if (std::error_code error; !std::filesystem::exists(shards.back(), error)) {
      fail("shard {} of {} is missing: {}; put all the shards in one folder", number, name->count,
           shards.back().string());
    }
  }
  return shards;
}

void check_place(const Metadata& metadata, const Path& path, int64_t index, int64_t count) {
  const int64_t own_count = std::max<int64_t>(1, metadata.integer("split.count").value_or(1));
  const int64_t own_index = metadata.integer("split.no").value_or(0);
  if (own_count == count && own_index == index) return;
  fail(
      "{} says that it is shard {} of {}, but its name makes it {} of {}; give the shards their original "
      "names, which end like -00001-of-00002.gguf",
      path.string(), static_cast<uint64_t>(own_index) + 1, own_count, index + 1, count);
}

}  // namespace

uint64_t GgufTensor::elements() const {
  return std::accumulate(shape.begin(), shape.end(), uint64_t{1}, std::multiplies());
}

Gguf::Gguf(const Path& path, const GgufOptions& options) {
  std::error_code error;
  const auto shards = list_shards(std::filesystem::is_directory(path, error) ? only_model_in(path) : path);
  for (const Path& shard : shards) add_shard(MappedFile(shard, options.mapping), shards.size());
  finish(options.overrides);
}

Gguf::Gguf(std::vector<MappedFile> shards, std::span<const std::string> overrides) {
  RUDDLE_INVARIANT(!shards.empty());
  for (MappedFile& shard : shards) add_shard(std::move(shard), shards.size());
  finish(overrides);
}

void Gguf::add_shard(MappedFile shard, size_t count) {
  const size_t index = files_.size();
  const MappedFile& file = files_.emplace_back(std::move(shard));
  GgufHeader header = parse_gguf(file.bytes(), file.path().string());
  // Some tools merge shards but keep the split keys. Such a file has all the tensors that they promise.
  const bool merged =
      count == 1 && header.metadata.integer("split.tensors.count") == std::ssize(header.tensors);
  if (!merged) check_place(header.metadata, file.path(), index, count);
  if (index == 0) {
    version_ = header.version;
    metadata_ = std::move(header.metadata);
  }
  add_tensors(std::move(header.tensors));
}

void Gguf::finish(std::span<const std::string> overrides) {
  const int64_t promised = metadata_.integer("split.tensors.count").value_or(0);
  if (files_.size() > 1 && promised != std::ssize(tensors_)) {
    fail("the shards of {} hold {} tensors, not {}; download them all again from one source", path().string(),
         tensors_.size(), promised);
  }
  for (const char* key : {"split.no", "split.count", "split.tensors.count"}) metadata_.erase(key);
  for (const std::string& assignment : overrides) metadata_.apply_override(assignment);
}

void Gguf::add_tensors(std::vector<GgufTensor> tensors) {
  for (GgufTensor& tensor : tensors) {
    if (!tensor_index_.emplace(tensor.name, tensors_.size()).second) {
      fail("{} is corrupt: tensor {} appears twice; download or convert it again",
           files_.back().path().string(), printable(tensor.name));
    }
    tensors_.push_back(std::move(tensor));
  }
}

const GgufTensor* Gguf::find_tensor(std::string_view name) const {
  const auto found = tensor_index_.find(name);
  return found == tensor_index_.end() ? nullptr : &tensors_[found->second];
}

}  // namespace ruddle
