#include "formats/gguf_writer.h"

#include <functional>
#include <numeric>

#include "base/arithmetic.h"
#include "formats/gguf_header.h"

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

bool is_layout_key(std::string_view key) { return key.starts_with("split.") || key == "general.alignment"; }

}  // namespace

uint64_t GgufWriter::Tensor::bytes() const {
  return std::accumulate(shape.begin() + 1, shape.end(), row_bytes(type, shape.front()), std::multiplies());
}

GgufLayout lay_out_gguf(const Metadata& metadata, std::span<const GgufWriter::Tensor> tensors) {
  uint64_t key_count = 0;
  for (const auto& entry : metadata.entries()) key_count += !is_layout_key(entry.first);

  HeaderBytes header;
  header.number(kVersion);
  header.number<uint64_t>(tensors.size());
  header.number(key_count);
  for (const auto& [key, value] : metadata.entries()) {
    if (is_layout_key(key)) continue;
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

GgufWriter::GgufWriter(Path path, const Metadata& metadata, std::span<const Tensor> tensors)
    : file_(std::move(path)) {
  for (const Tensor& tensor : tensors) unwritten_.push_back(tensor.bytes());
  file_.write(lay_out_gguf(metadata, tensors).header);
  pad();
}

void GgufWriter::write(std::span<const std::byte> piece) {
  RUDDLE_INVARIANT(current_ < unwritten_.size() && piece.size() <= unwritten_[current_]);
  file_.write(piece);
  unwritten_[current_] -= piece.size();
  if (unwritten_[current_] == 0) {
    pad();
    ++current_;
  }
}

void GgufWriter::commit() {
  RUDDLE_INVARIANT(current_ == unwritten_.size());
  file_.commit();
}

void GgufWriter::pad() {
  file_.write(std::string(round_up(file_.size(), kGgufDefaultAlignment) - file_.size(), '\0'));
}

}  // namespace ruddle
