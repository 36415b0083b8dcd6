#include "convert/quantize_file.h"

#include <algorithm>
#include <limits>

#include "base/error.h"
#include "base/log.h"
#include "formats/tensor_types.h"

namespace ruddle {
namespace {

using Tensors = std::vector<GgufWriter::Tensor>;

Tensors tensors_of(const Gguf& source) {
  if (source.tensors().empty()) fail("{} holds no weights; name a full model", source.path().string());
  Tensors tensors;
  for (const GgufTensor& tensor : source.tensors()) {
    const std::optional<WeightType> type = weight_type_from_id(tensor.type_id);
    if (!type) {
      fail("tensor {} is {}, which Ruddle can't read; start from the model's F16 or BF16 file",
           printable(tensor.name), find_tensor_type(tensor.type_id)->name);
    }
    if (std::ranges::max(tensor.shape) > std::numeric_limits<int>::max() / 2)
      fail("tensor {} is too long to quantize; check the file with `ruddle inspect`", printable(tensor.name));
    tensors.push_back({tensor.name, *type, tensor.shape});
  }
  return tensors;
}

void check_requantizing(const Tensors& before, const Tensors& after, const QuantizeOptions& options) {
  int widened = 0;
  for (size_t i = 0; i < before.size(); ++i) {
    const WeightFormat& from = weight_format(before[i].type);
    if (before[i].type == after[i].type) continue;
    widened += after[i].bytes() > before[i].bytes() ? 1 : 0;
    if (from.quantized && weight_format(after[i].type).quantized && !options.allow_requantize) {
      fail(
          "tensor {} is {} already, and quantizing it again adds a second error{}; start from the model's "
          "F16 or BF16 file, or add --allow-requantize",
          printable(before[i].name), from.name,
          after[i].bytes() > before[i].bytes() ? " and regains nothing of what the first lost" : "");
    }
  }
  if (widened > 0) {
    log_warning(
        "{} tensors go up in precision, which regains nothing: what the source lost stays lost. For a better "
        "model, start from the original weights",
        widened);
  }
}

// A source for each matrix, so that each can have its own importance.
void add_sources(const GgufTensor& tensor, WeightType from, TensorConversion& conversion) {
  const uint64_t columns = tensor.shape[0], rows = tensor.shape[1];
  for (uint64_t first = 0; first * columns < tensor.elements(); first += rows) {
    conversion.sources.push_back({.name = tensor.name,
                                  .type = from,
                                  .rows = static_cast<int>(rows),
                                  .columns = static_cast<int>(columns),
                                  .data = tensor.data.data(),
                                  .first_row = first});
  }
}

}  // namespace

std::vector<Path> quantize_file(const Gguf& source, const Path& output, const QuantizeOptions& options) {
  for (const MappedFile& file : source.files()) {
    if (std::error_code error; std::filesystem::equivalent(file.path(), output, error))
      fail("{} is the source itself; choose another name for the output", output.string());
  }
  const Tensors before = tensors_of(source);
  std::vector<TensorConversion> tensors;
  for (const GgufWriter::Tensor& tensor : before) tensors.push_back({.target = tensor});
  Metadata metadata = source.metadata();
  choose_types(options.mix, options.encoding, metadata, tensors);
  check_requantizing(before, targets_of(tensors), options);
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (before[i].type == tensors[i].target.type) {
      tensors[i].encoded = source.tensors()[i].data;
    } else {
      add_sources(source.tensors()[i], before[i].type, tensors[i]);
    }
  }
  log_info("the source has {}", describe_size(before));
  return write_model(output, std::move(metadata), tensors, options.encoding);
}

}  // namespace ruddle
