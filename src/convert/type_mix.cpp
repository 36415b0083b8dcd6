#include "convert/type_mix.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <map>
#include <numeric>

#include "base/arithmetic.h"
#include "base/ascii.h"
#include "base/error.h"
#include "base/log.h"
#include "base/units.h"
#include "formats/tensor_types.h"

namespace ruddle {
namespace {

using enum WeightType;
using enum TypeMix::Extras;

constexpr TypeMix kMixes[] = {{"F32", kF32},
                              {"F16", kF16},
                              {"BF16", kBF16},
                              {"Q8_0", kQ8_0},
                              {"Q6_K", kQ6_K},
                              {"Q5_K_M", kQ5_K, kMedium},
                              {"Q5_K_S", kQ5_K},
                              {"Q5_1", kQ5_1},
                              {"Q5_0", kQ5_0},
                              {"Q4_K_M", kQ4_K, kMedium},
                              {"Q4_K_S", kQ4_K, kSmall},
                              {"Q4_1", kQ4_1},
                              {"Q4_0", kQ4_0}};
constexpr int kQuantizationVersion = 2;  // Of GGUF's block layouts.

bool has(std::string_view name, std::string_view part) { return name.find(part) != std::string_view::npos; }

// Routers are small, and an error in one changes which experts run.
bool is_worth_quantizing(const GgufWriter::Tensor& tensor) {
  const bool is_matrix =
      std::any_of(tensor.shape.begin() + 1, tensor.shape.end(), [](auto n) { return n > 1; });
  return is_matrix && tensor.name.ends_with(".weight") && !has(tensor.name, "_norm.") &&
         !has(tensor.name, "ffn_gate_inp");
}

// For rows that aren't whole blocks: the next type with short blocks that loses no more.
WeightType fitting(WeightType type, uint64_t columns) {
  const auto fits = [&] { return columns % weight_format(type).block_weights == 0; };
  if (fits()) return type;
  type = type == kQ4_K ? kQ5_0 : type == kQ5_K ? kQ5_1 : kQ8_0;
  return fits() ? type : kF16;
}

class Mixer {
 public:
  Mixer(const TypeMix& mix, const MixOptions& options, const Metadata& metadata, bool tied)
      : mix_(mix), options_(options), tied_(tied) {
    const std::string architecture = metadata.string("general.architecture").value_or("");
    const auto count = [&](const char* key) {
      const MetadataValue* value = metadata.find(architecture + key);
      return value == nullptr || value->is_array ? 0 : *metadata.integer(architecture + key);
    };
    layers_ = count(".block_count");
    has_eight_experts_ = count(".expert_count") == 8;
    has_small_values_ = layers_ == 80 && count(".attention.head_count_kv") != count(".attention.head_count");
  }

  std::optional<WeightType> named_type(const std::string& name) const {
    if (name == "token_embd.weight" && options_.embedding_type) return options_.embedding_type;
    if (is_output(name) && options_.output_type) return options_.output_type;
    for (const MixOptions::Override& entry : options_.overrides) {
      if (entry.pattern.found_in(name)) return entry.type;
    }
    return std::nullopt;
  }

  WeightType mixed_type(const std::string& name) const {
    if (options_.pure || !weight_format(mix_.usual).quantized || mix_.usual == kQ8_0) return mix_.usual;
    if (is_output(name)) return kQ6_K;
    int64_t layer = 0;
    if (name.starts_with("blk.")) std::from_chars(name.data() + 4, name.data() + name.size(), layer);
    const bool is_value = has(name, "attn_v.") || has(name, "attn_kv_b.") || has(name, "attn_qkv.");
    // Beside so few and large experts, attention costs next to nothing.
    if (has_eight_experts_ && (is_value || has(name, "attn_k."))) return kQ8_0;
    if (has_eight_experts_ && mix_.usual == kQ4_K && has(name, "attn_output.")) return kQ5_K;
    if (!is_value && !has(name, "ffn_down")) return mix_.usual;

    if (mix_.extras == kMedium && is_sensitive(layer)) return kQ6_K;
    if (mix_.extras == kSmall && layer < (is_value ? 4 : layers_ / 8)) return kQ5_K;
    if (is_value) return has_small_values_ && mix_.usual == kQ4_K ? kQ5_K : mix_.usual;
    // The first layers' inputs have outliers, which weighting by importance fits better with an offset.
    if (!options_.has_importance || layer >= layers_ / 8) return mix_.usual;
    return mix_.usual == kQ4_0 ? kQ4_1 : mix_.usual == kQ5_0 ? kQ5_1 : mix_.usual;
  }

 private:
  bool is_output(const std::string& name) const {
    return name == (tied_ ? "token_embd.weight" : "output.weight");
  }

  // The first and last eighth of the layers, and every third between.
  bool is_sensitive(int64_t layer) const {
    return layer < layers_ / 8 || layer >= layers_ - ceil_div(layers_, 8) || (layer - layers_ / 8) % 3 == 2;
  }

  const TypeMix& mix_;
  const MixOptions& options_;
  bool tied_;
  int64_t layers_;
  bool has_eight_experts_;
  bool has_small_values_;  // A 70B model, whose V is an eighth of its Q.
};

}  // namespace

std::optional<TypeMix> parse_type_mix(std::string_view name) {
  std::string wanted = ascii_uppercase(name);
  if (wanted == "Q4_K" || wanted == "Q5_K") wanted += "_M";
  for (const TypeMix& mix : kMixes) {
    if (wanted == mix.name || wanted == std::to_string(*file_type_id(mix.name))) return mix;
  }
  return std::nullopt;
}

std::string type_mix_names() {
  std::vector<std::string_view> names;
  for (const TypeMix& mix : kMixes) names.push_back(mix.name);
  return fmt::to_string(fmt::join(names, ", "));
}

WeightType parse_tensor_type(std::string_view name) {
  std::vector<std::string_view> names;
  for (const WeightFormat& format : weight_formats()) {
    if (format.name == ascii_uppercase(name)) return format.type;
    names.push_back(format.name);
  }
  fail("'{}' is not a type for a tensor; use {}", name, fmt::join(names, ", "));
}

void apply_mix(const TypeMix& mix, const MixOptions& options, const Metadata& metadata,
               std::span<GgufWriter::Tensor> tensors) {
  const bool tied = std::ranges::count(tensors, "output.weight", &GgufWriter::Tensor::name) == 0;
  const Mixer mixer(mix, options, metadata, tied);
  std::map<std::pair<WeightType, WeightType>, int> fallbacks;
  for (GgufWriter::Tensor& tensor : tensors) {
    if (!is_worth_quantizing(tensor) || (options.leave_output && tensor.name == "output.weight")) continue;
    const WeightType wanted = mixer.named_type(tensor.name).value_or(mixer.mixed_type(tensor.name));
    tensor.type = fitting(wanted, tensor.shape.front());
    if (tensor.type != wanted) ++fallbacks[{wanted, tensor.type}];
  }
  for (const auto& [types, count] : fallbacks) {
    log_warning("{} tensors are kept as {}, as their rows are not whole {} blocks", count,
                weight_format(types.second).name, weight_format(types.first).name);
  }
  for (const MixOptions::Override& entry : options.overrides) {
    const auto matches = [&](const auto& tensor) {
      return is_worth_quantizing(tensor) && entry.pattern.found_in(tensor.name);
    };
    if (std::ranges::none_of(tensors, matches))
      log_warning("--tensor-type {} matches no matrix that can be quantized",
                  printable(entry.pattern.source()));
  }
}

void record_mix(const TypeMix& mix, Metadata& metadata) {
  metadata.set("general.file_type", MetadataValue::integer(*file_type_id(mix.name)));
  metadata.set("general.quantization_version", MetadataValue::integer(kQuantizationVersion));
}

std::string describe_size(std::span<const GgufWriter::Tensor> tensors) {
  uint64_t bytes = 0;
  double weights = 0;
  for (const GgufWriter::Tensor& tensor : tensors) {
    bytes += tensor.bytes();
    weights += std::accumulate(tensor.shape.begin(), tensor.shape.end(), 1.0, std::multiplies());
  }
  return fmt::format("{}, {:.2f} bits per weight", format_bytes(bytes),
                     8 * static_cast<double>(bytes) / weights);
}

}  // namespace ruddle
