#include "models/weights.h"

#include <fmt/format.h>

#include <numeric>
#include <vector>

#include "base/error.h"
#include "formats/tensor_types.h"

namespace ruddle {
namespace {

WeightType runnable_type(const GgufTensor& tensor) {
  if (const auto type = weight_type_from_id(tensor.type_id)) return *type;
  std::vector<std::string_view> known;
  for (const WeightFormat& format : weight_formats()) known.push_back(format.name);
  fail("tensor {} has type {} (id {}), which is not supported; use a file such as Q4_K_M or Q8_0, made of {}",
       tensor.name, find_tensor_type(tensor.type_id)->name, tensor.type_id, fmt::join(known, ", "));
}

Weight checked_weight(const GgufTensor& tensor, const TensorSpec& spec) {
  // Writers may add or drop trailing dimensions of 1.
  const auto padded = [](std::vector<uint64_t> shape) {
    shape.resize(4, 1);
    return shape;
  };
  const std::vector<uint64_t> expected(spec.shape.rbegin(), spec.shape.rend());
  if (padded(tensor.shape) != padded(expected)) {
    fail("tensor {} has shape [{}], but the model's sizes call for [{}]; download or convert it again",
         tensor.name, fmt::join(tensor.shape, ", "), fmt::join(expected, ", "));
  }
  const int rows = std::accumulate(spec.shape.begin(), spec.shape.end() - 1, 1, std::multiplies());
  return {tensor.name, runnable_type(tensor), rows, spec.shape.back(), tensor.data.data()};
}

bool in_prediction_layer(std::string_view name, const Hyperparameters& sizes) {
  for (int layer = sizes.layers; layer < sizes.layers + sizes.prediction_layers; ++layer) {
    if (name.starts_with(fmt::format("blk.{}.", layer))) return true;
  }
  return false;
}

}  // namespace

Weights::Weights(const Gguf& gguf, const Family& family, const Hyperparameters& sizes,
                 DerivedWeights& derived)
    : derived_(derived) {
  for (const TensorSpec& spec : family.tensors(sizes)) {
    if (const GgufTensor* tensor = gguf.find_tensor(spec.name)) {
      weights_.emplace(spec.name, checked_weight(*tensor, spec));
    } else if ((spec.flags & TensorSpec::kOptional) == 0) {
      fail("tensor {} is missing; download or convert the model again", spec.name);
    }
  }
  for (const GgufTensor& tensor : gguf.tensors()) {
    if (!weights_.contains(tensor.name) && !in_prediction_layer(tensor.name, sizes)) {
      fail(
          "tensor {} is unknown in this architecture, and results without it would be wrong; use a standard "
          "GGUF file of the model",
          printable(tensor.name));
    }
  }
}

const Weight& Weights::get(std::string_view name) const {
  const auto found = weights_.find(name);
  RUDDLE_INVARIANT(found != weights_.end());
  return found->second;
}

std::optional<Weight> Weights::find(std::string_view name) const {
  const auto found = weights_.find(name);
  return found == weights_.end() ? std::nullopt : std::optional(found->second);
}

Weight Weights::derive(Weight shape, const std::function<void(std::byte*)>& fill) {
  std::byte* data = derived_.blocks.emplace_back(std::make_unique<ReservedMemory>(shape.bytes()))->data();
  if (derived_.computed) fill(data);
  shape.data = data;
  return shape;
}

}  // namespace ruddle
