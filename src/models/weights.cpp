#include "models/weights.h"

#include <fmt/format.h>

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
  const int rows = spec.shape.size() == 2 ? spec.shape.front() : 1;
  return {tensor.name, runnable_type(tensor), rows, spec.shape.back(), tensor.data.data()};
}

}  // namespace

Weights::Weights(const Gguf& gguf, std::span<const TensorSpec> specs) {
  for (const TensorSpec& spec : specs) {
    if (const GgufTensor* tensor = gguf.find_tensor(spec.name)) {
      weights_.emplace(spec.name, checked_weight(*tensor, spec));
    } else if ((spec.flags & TensorSpec::kOptional) == 0) {
      fail("tensor {} is missing; download or convert the model again", spec.name);
    }
  }
  for (const GgufTensor& tensor : gguf.tensors()) {
    if (!weights_.contains(tensor.name)) {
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

}  // namespace ruddle
