#include "convert/tensor_plan.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <climits>
#include <cstring>
#include <numeric>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "models/checkpoint_names.h"

namespace ruddle {
namespace {

// Hands out tensors, and remembers which.
class Sources {
 public:
  Sources(const SafetensorMap& tensors, std::optional<Fp8Block> fp8_block)
      : tensors_(tensors), fp8_block_(fp8_block) {}

  bool is_taken(const std::string& name) const { return taken_.contains(name); }

  std::vector<SourceMatrix> take(const TensorSpec& spec) {
    if ((spec.flags & TensorSpec::kSharded) != 0) return take_shards(spec);
    if (spec.slice && tensors_.contains(spec.slice->name)) return take_slices(spec);
    if (spec.slice && tensors_.contains(spec.slice->name + "_blocks")) return take_mxfp4(spec);
    if (spec.slice && spec.slice->transposed) required_tensor(tensors_, spec.slice->name);
    if (spec.shape.size() < 3) return {take_whole(spec.checkpoint_name, spec.shape)};
    std::vector<SourceMatrix> experts;
    for (int expert = 0; expert < spec.shape[0]; ++expert) {
      std::string name = spec.checkpoint_name;
      if (const size_t at = name.find(kExpertNumber); at != std::string::npos)
        name.replace(at, kExpertNumber.size(), std::to_string(expert));
      experts.push_back(take_whole(name, {spec.shape[1], spec.shape[2]}));
    }
    return experts;
  }

 private:
  const Safetensor& take_checked(const std::string& name, const std::vector<int>& shape) {
    const Safetensor& tensor = required_tensor(tensors_, name);
    if (!tensor.has_shape(shape)) {
      fail("tensor {} has shape [{}], but config.json calls for [{}]; use the config that was saved with it",
           name, fmt::join(tensor.shape, ", "), fmt::join(shape, ", "));
    }
    taken_.insert(name);
    return tensor;
  }

  // A vector is read as rows of one value.
  SourceMatrix take_whole(const std::string& name, const std::vector<int>& shape) {
    const Safetensor& tensor = take_checked(name, shape);
    SourceMatrix source{.name = name,
                        .rows = shape.front(),
                        .columns = shape.size() > 1 ? shape.back() : 1,
                        .data = tensor.data.data()};
    if (const auto type = tensor.float_type()) {
      source.type = *type;
      return source;
    }
    if (tensor.dtype != "F8_E4M3" || !fp8_block_ || shape.size() != 2)
      fail("tensor {} has type {}; use the model's F32, F16 or BF16 weights", name, printable(tensor.dtype));
    std::vector<int> blocks = {(source.rows - 1) / fp8_block_->rows + 1,
                               (source.columns - 1) / fp8_block_->columns + 1};
    // A single scale may be saved as a scalar.
    if (blocks[0] == 1 && blocks[1] == 1)
      blocks.assign(required_tensor(tensors_, name + "_scale_inv").shape.size(), 1);
    const Safetensor& scales = take_checked(name + "_scale_inv", blocks);
    if (!scales.float_type())
      fail("the scales of tensor {} have type {}, not F32; use the model's 16-bit weights", name,
           printable(scales.dtype));
    source.scales = {*fp8_block_, scales.data.data(), *scales.float_type()};
    return source;
  }

  std::vector<SourceMatrix> take_shards(const TensorSpec& spec) {
    const std::string& whole = spec.checkpoint_name;
    const auto name_of = [&](int index) {
      if (index == 0 && tensors_.contains(whole)) return whole;
      return fmt::format("{}.shard_{}.weight", whole.substr(0, whole.rfind('.')), index);
    };
    std::vector<SourceMatrix> shards;
    for (int index = 0, left = spec.shape[0]; left > 0 || tensors_.contains(name_of(index)); ++index) {
      const std::vector<uint64_t>& shape = required_tensor(tensors_, name_of(index)).shape;
      const auto rows = static_cast<int>(std::min<uint64_t>(shape.empty() ? 0 : shape[0], INT_MAX));
      SourceMatrix shard = take_whole(name_of(index), {rows, spec.shape[1]});
      shard.rows = std::min(rows, left);
      left -= shard.rows;
      if (shard.rows > 0) shards.push_back(std::move(shard));
    }
    return shards;
  }

  std::vector<SourceMatrix> take_slices(const TensorSpec& spec) {
    const TensorSpec::Slice& slice = *spec.slice;
    const int count = spec.shape.size() == 3 ? spec.shape[0] : 1;
    const size_t run =
        std::accumulate(slice.shape.begin(), slice.shape.end() - 1, size_t{1}, std::multiplies()) / count;
    SourceMatrix source = take_whole(slice.name, slice.shape);
    // The biases of all experts count as one vector.
    source.rows = spec.is_bias() ? spec.shape[0] * spec.shape[1] : spec.shape[spec.shape.size() - 2];
    source.columns = spec.is_bias() ? 1 : spec.shape.back();
    source.transposed = slice.transposed;
    return copies(source, slice, count, run);
  }

  // Such a tensor is never transposed.
  std::vector<SourceMatrix> take_mxfp4(const TensorSpec& spec) {
    constexpr int kBlock = 32;
    const TensorSpec::Slice& slice = *spec.slice;
    const int count = spec.shape.front(), run = slice.shape[slice.shape.size() - (slice.transposed ? 1 : 2)];
    const int blocks = spec.shape.back() / kBlock;
    const Safetensor& codes = take_checked(slice.name + "_blocks", {count, run, blocks, kBlock / 2});
    const Safetensor& exponents = take_checked(slice.name + "_scales", {count, run, blocks});
    if (spec.shape.size() != 3 || spec.shape.back() % kBlock != 0 || codes.dtype != "U8" ||
        exponents.dtype != "U8")
      fail("tensor {}_blocks is not MXFP4 in bytes; use the model's 16-bit weights", slice.name);
    return copies({.name = slice.name,
                   .rows = spec.shape[1],
                   .columns = spec.shape[2],
                   .data = codes.data.data(),
                   .exponents = exponents.data.data()},
                  slice, count, run);
  }

  static std::vector<SourceMatrix> copies(SourceMatrix source, const TensorSpec::Slice& slice, int count,
                                          size_t run) {
    source.turns = slice.turns;
    source.turn = slice.turn;
    std::vector<SourceMatrix> slices(count, source);
    for (int index = 0; index < count; ++index) slices[index].first_row = index * run + slice.first_row;
    return slices;
  }

  const SafetensorMap& tensors_;
  std::optional<Fp8Block> fp8_block_;
  std::set<std::string> taken_;
};

// -1 for a tensor outside the layers.
int layer_of(std::string_view name) {
  constexpr std::string_view kPrefix = "model.layers.";
  int layer = -1;
  if (name.starts_with(kPrefix))
    std::from_chars(name.data() + kPrefix.size(), name.data() + name.size(), layer);
  return layer;
}

}  // namespace

const Safetensor& required_tensor(const SafetensorMap& tensors, std::string_view name) {
  const auto found = tensors.find(name);
  if (found == tensors.end()) fail("tensor {} is missing; download or save the model again", name);
  return found->second;
}

SafetensorMap text_tensors(const SafetensorMap& tensors, const ModelConfig& config) {
  const int layers = Keys(config.metadata).integer("block_count", 1, kMaxLayers);
  SafetensorMap renamed;
  for (const auto& [name, tensor] : tensors) {
    const std::optional<std::string> text_name = text_tensor_name(name);
    if (text_name && !renamed.emplace(with_head_as_layer(*text_name, layers), tensor).second)
      fail("tensor {} is saved under two names; save the model again, to an empty folder", printable(name));
  }
  if (const size_t skipped = tensors.size() - renamed.size(); skipped > 0)
    log_info("skipping {} tensors for images and sound, as Ruddle runs only text", skipped);
  return renamed;
}

void move_tensors_to_keys(SafetensorMap& sources, ModelConfig& config, bool have_values) {
  for (const auto& [key, name] : config.keys_in_tensors) {
    MetadataValue list = *config.metadata.find(key);
    auto& values = std::get<MetadataValue::Integers>(list.elements);
    const Safetensor& tensor = required_tensor(sources, name);
    if (tensor.dtype != "I64" || tensor.data.size() != values.size() * sizeof(int64_t))
      fail("tensor {} is not {} values of I64; use the config that was saved with it", name, values.size());
    if (have_values) std::memcpy(values.data(), tensor.data.data(), tensor.data.size());
    config.metadata.set(key, std::move(list));
    sources.erase(name);
  }
}

std::vector<TensorConversion> plan_tensors(const SafetensorMap& sources, const ModelConfig& config,
                                           const Hyperparameters& sizes) {
  const Family& family = *config.family;
  Sources checkpoint(sources, config.fp8_block);
  std::vector<TensorConversion> conversions;
  for (const TensorSpec& spec : family.tensors(sizes)) {
    if ((spec.flags & TensorSpec::kOptional) != 0 && !sources.contains(spec.checkpoint_name)) continue;
    conversions.push_back({checkpoint.take(spec),
                           {spec.name, WeightType::kF32, {spec.shape.rbegin(), spec.shape.rend()}},
                           family.transform_of(spec, sizes)});
  }
  int skipped = 0;
  for (const auto& source : sources) {
    const std::string& name = source.first;
    // Old files saved a derived table of frequencies. Only FP8 arithmetic needs the scale of activations.
    if (checkpoint.is_taken(name) || name.ends_with(".rotary_emb.inv_freq") ||
        (config.fp8_block && name.ends_with(".activation_scale")))
      continue;
    if (const int beyond = layer_of(name) - sizes.layers; beyond < 0 || beyond >= config.prediction_layers) {
      fail("tensor {} is unknown in {} models, and results without it would be wrong; use a plain text model",
           printable(name), family.architecture);
    }
    ++skipped;
  }
  if (skipped > 0 && !sizes.drafts)
    log_info("skipping the next-token prediction layers from {} on", sizes.layers);
  return conversions;
}

}  // namespace ruddle
