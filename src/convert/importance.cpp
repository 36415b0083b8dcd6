#include "convert/importance.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "formats/gguf.h"
#include "formats/gguf_header.h"

namespace ruddle {
namespace {

// Of the mean. A column that the text never used must still be encoded somehow.
constexpr double kLeastImportance = 1e-6;

std::vector<float> floats_in(std::span<const std::byte> bytes) {
  std::vector<float> values(bytes.size() / sizeof(float));
  if (!values.empty()) std::memcpy(values.data(), bytes.data(), values.size() * sizeof(float));
  return values;
}

class Importance {
 public:
  explicit Importance(const Path& path);

  std::vector<float> of(const GgufWriter::Tensor& tensor) const;

 private:
  void read_gguf();
  void read_older_format(std::span<const std::byte> bytes);

  Path path_;
  std::map<std::string, std::vector<float>> sums_;  // Their scale doesn't matter, so the counts aren't read.
};

Importance::Importance(const Path& path) : path_(path) {
  const MappedFile file(path);
  const std::string_view text(reinterpret_cast<const char*>(file.bytes().data()), file.bytes().size());
  text.starts_with(kGgufMagic) ? read_gguf() : read_older_format(file.bytes());
  if (sums_.empty()) fail("{} is not an importance matrix; make one with `ruddle imatrix`", path.string());
  for (const auto& [name, sums] : sums_) {
    if (!std::ranges::all_of(sums, [](float sum) { return std::isfinite(sum) && sum >= 0; }))
      fail("{} has a value for {} that is negative or not finite; make it again", path.string(),
           printable(name));
  }
}

void Importance::read_gguf() {
  constexpr std::string_view kSuffix = ".in_sum2";
  const Gguf gguf(path_);
  for (const GgufTensor& tensor : gguf.tensors()) {
    if (tensor.name.ends_with(kSuffix) && weight_type_from_id(tensor.type_id) == WeightType::kF32)
      sums_[tensor.name.substr(0, tensor.name.size() - kSuffix.size())] = floats_in(tensor.data);
  }
}

// A count of entries; then each one's name, number of calls and values. Every number is 32 bits.
void Importance::read_older_format(std::span<const std::byte> bytes) {
  const auto take = [&](size_t count) {
    if (count > bytes.size())
      fail("{} is not an importance matrix, or is cut short; make one with `ruddle imatrix`", path_.string());
    return std::exchange(bytes, bytes.subspan(count)).first(count);
  };
  const auto number = [&] {
    uint32_t value = 0;
    std::memcpy(&value, take(sizeof value).data(), sizeof value);
    return size_t{value};
  };
  for (size_t entries = number(); entries > 0; --entries) {
    const std::span name = take(number());
    number();
    sums_[{reinterpret_cast<const char*>(name.data()), name.size()}] =
        floats_in(take(number() * sizeof(float)));
  }
}

std::vector<float> Importance::of(const GgufWriter::Tensor& tensor) const {
  const auto found = sums_.find(tensor.name);
  if (found == sums_.end()) return {};
  const size_t columns = tensor.shape.front(), matrices = tensor.shape.size() > 2 ? tensor.shape[2] : 1;
  std::vector<float> values = found->second;
  if (values.size() != columns * matrices) {
    fail("{} has {} values for {}, which needs {}; use one that was made for this model", path_.string(),
         values.size(), tensor.name, columns * matrices);
  }
  int unused = 0;
  for (size_t matrix = 0; matrix < matrices; ++matrix) {
    const std::span own = std::span(values).subspan(matrix * columns, columns);
    const double mean = std::accumulate(own.begin(), own.end(), 0.0) / static_cast<double>(columns);
    unused += mean == 0 ? 1 : 0;
    for (float& value : own)
      value = mean == 0 ? 1 : static_cast<float>(std::max(value / mean, kLeastImportance));
  }
  if (unused > 0) {
    log_warning(
        "{} of the {} matrices of {} saw no input, so all their columns count alike; a longer text helps",
        unused, matrices, tensor.name);
  }
  return values;
}

}  // namespace

std::vector<std::vector<float>> read_importance(const Path& path, std::span<const GgufWriter::Tensor> tensors,
                                                Metadata& metadata) {
  const Importance file(path);
  std::vector<std::vector<float>> all;
  std::vector<std::string_view> missing;
  int found = 0;
  for (const GgufWriter::Tensor& tensor : tensors) {
    all.push_back(file.of(tensor));
    found += all.back().empty() ? 0 : 1;
    // Such files leave out the embedding and output tables as a rule.
    if (all.back().empty() && weight_format(tensor.type).quantized && tensor.name.starts_with("blk."))
      missing.push_back(tensor.name);
  }
  if (found == 0) fail("{} has none of this model's tensors; use one that was made for it", path.string());
  if (!missing.empty()) {
    log_warning("{} lacks {} tensors, such as {}, so all their columns count alike", path.string(),
                missing.size(), missing.front());
  }
  metadata.set("quantize.imatrix.file", MetadataValue::string(path.filename().string()));
  metadata.set("quantize.imatrix.entries_count", MetadataValue::integer(found));
  return all;
}

}  // namespace ruddle
