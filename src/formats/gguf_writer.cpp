#include "formats/gguf_writer.h"

#include <functional>
#include <numeric>

#include "base/arithmetic.h"
#include "base/error.h"
#include "formats/gguf_header.h"
#include "formats/gguf_shards.h"

namespace ruddle {
namespace {

constexpr uint32_t kVersion = 3;

struct HeaderBytes {
  std::string bytes{kGgufMagic};

  template <class Number>
  void number(Number value) {
    bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
  }

  void element(ValueType type, auto value) {
    visit_number_type(type, [&]<class Stored>() { number(static_cast<Stored>(value)); });
  }

  void element(ValueType, const std::string& text) { string(text); }
  void element(ValueType, const MetadataValue& array) { contents(array); }

  void string(std::string_view text) {
    number<uint64_t>(text.size());
    bytes += text;
  }

  void contents(const MetadataValue& value) {
    number(value.type);
    if (value.is_array) number<uint64_t>(value.size());
    const auto add_all = [&](const auto& elements) {
      for (const auto& each : elements) element(value.type, each);
    };
    std::visit(add_all, value.elements);
  }
};

using Tensors = std::span<const GgufWriter::Tensor>;

Metadata without_layout_keys(const Metadata& metadata) {
  Metadata kept;
  for (const auto& [key, value] : metadata.entries()) {
    if (!key.starts_with("split.") && key != "general.alignment") kept.set(key, value);
  }
  return kept;
}

// With every key as given.
GgufLayout lay_out(const Metadata& metadata, Tensors tensors) {
  HeaderBytes header;
  header.number(kVersion);
  header.number<uint64_t>(tensors.size());
  header.number<uint64_t>(metadata.entries().size());
  for (const auto& [key, value] : metadata.entries()) {
    header.string(key);
    if (value.is_array) header.number(ValueType::kArray);
    header.contents(value);
  }
  uint64_t offset = 0;
  for (const GgufWriter::Tensor& tensor : tensors) {
    header.string(tensor.name);
    header.number<uint32_t>(tensor.shape.size());
    for (const uint64_t length : tensor.shape) header.number(length);
    header.number(tensor.type);
    header.number(offset);
    offset += round_up(tensor.bytes(), kGgufDefaultAlignment);
  }
  const uint64_t file_bytes = round_up(header.bytes.size(), kGgufDefaultAlignment) + offset;
  return {std::move(header.bytes), file_bytes};
}

// A tensor that is larger than the limit gets a shard to itself.
std::vector<Tensors> cut_into_shards(const Metadata& metadata, Tensors tensors, uint64_t shard_bytes) {
  constexpr uint64_t kSplitKeysBytes = 256, kEntryBytes = 128;  // Upper bounds, the second without the name.
  std::vector<Tensors> shards;
  uint64_t used = lay_out(metadata, {}).file_bytes + kSplitKeysBytes;
  size_t first = 0;
  for (size_t i = 0; shard_bytes > 0 && i < tensors.size(); ++i) {
    const uint64_t bytes = tensors[i].bytes() + tensors[i].name.size() + kEntryBytes;
    if (i > first && used + bytes > shard_bytes) {
      shards.push_back(tensors.subspan(first, i - first));
      first = i;
      used = kSplitKeysBytes;
    }
    used += bytes;
  }
  shards.push_back(tensors.subspan(first));
  return shards;
}

void pad(OutputFile& file) {
  file.write(std::string(round_up(file.size(), kGgufDefaultAlignment) - file.size(), '\0'));
}

}  // namespace

uint64_t GgufWriter::Tensor::bytes() const {
  return std::accumulate(shape.begin() + 1, shape.end(), row_bytes(type, shape.front()), std::multiplies());
}

GgufLayout lay_out_gguf(const Metadata& metadata, Tensors tensors) {
  return lay_out(without_layout_keys(metadata), tensors);
}

GgufWriter::GgufWriter(const Path& path, const Metadata& metadata, Tensors tensors, uint64_t shard_bytes) {
  Metadata keys = without_layout_keys(metadata);
  const std::vector<Tensors> shards = cut_into_shards(keys, tensors, shard_bytes);
  const auto count = static_cast<int>(shards.size());
  for (int index = 0; index < count; ++index, keys = {}) {
    paths_.push_back(path);
    if (count > 1) {
      const Path stem = path.extension() == ".gguf" ? path.stem() : path.filename();
      paths_.back().replace_filename(ShardName{stem.string(), 1, count}.sibling(index + 1));
      // Shards can't be replaced all at once, and a mix of old and new ones would load.
      if (std::error_code error; std::filesystem::exists(paths_.back(), error))
        fail("{} exists already; remove the earlier shards, or choose another name", paths_.back().string());
      keys.set("split.no", MetadataValue::integer(index, ValueType::kUint16));
      keys.set("split.count", MetadataValue::integer(count, ValueType::kUint16));
      keys.set("split.tensors.count", MetadataValue::integer(std::ssize(tensors), ValueType::kInt32));
    }
    OutputFile& file = files_.emplace_back(paths_.back());
    file.write(lay_out(keys, shards[index]).header);
    pad(file);
    for (const Tensor& tensor : shards[index]) unwritten_.push_back({&file, tensor.bytes()});
  }
}

void GgufWriter::write(std::span<const std::byte> piece) {
  RUDDLE_INVARIANT(current_ < unwritten_.size() && piece.size() <= unwritten_[current_].bytes);
  auto& [file, bytes] = unwritten_[current_];
  file->write(piece);
  bytes -= piece.size();
  if (bytes == 0) {
    pad(*file);
    ++current_;
  }
}

void GgufWriter::commit() {
  RUDDLE_INVARIANT(current_ == unwritten_.size());
  for (OutputFile& file : files_) file.commit();
}

}  // namespace ruddle
