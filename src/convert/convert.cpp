#include "convert/convert.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <set>

#include "base/ascii.h"
#include "base/error.h"
#include "base/log.h"
#include "convert/chat_metadata.h"
#include "convert/model_config.h"
#include "convert/tensor_encoder.h"
#include "convert/tokenizer_metadata.h"
#include "formats/safetensors.h"
#include "formats/tensor_types.h"
#include "quant/quantize.h"

namespace ruddle {
namespace {

constexpr std::string_view kEmbeddingSource = "model.embed_tokens.weight";
constexpr std::string_view kOutputSource = "lm_head.weight";
constexpr int kQuantizationVersion = 2;  // Of GGUF's block layouts.

// A tied pair may be saved under either name, or both. Two that differ are not tied, whatever the config
// says.
SafetensorMap without_tied_copy(SafetensorMap tensors, const ModelConfig& config) {
  const auto output = tensors.find(kOutputSource);
  if (!config.tied_embeddings) {
    if (output != tensors.end()) return tensors;
    fail(
        "tensor {} is missing, and tie_word_embeddings is false; save the model with its language-model head",
        kOutputSource);
  }
  if (output == tensors.end()) return tensors;
  const auto embedding =
      tensors.try_emplace(std::string(kEmbeddingSource), output->second).first->second.data;
  if (std::ranges::equal(embedding, output->second.data)) tensors.erase(output);
  return tensors;
}

const Safetensor& required(const SafetensorMap& tensors, std::string_view name) {
  const auto found = tensors.find(name);
  if (found == tensors.end()) fail("tensor {} is missing; download or save the model again", name);
  return found->second;
}

Weight source_weight(const Safetensor& tensor, const TensorSpec& spec) {
  if (!std::ranges::equal(tensor.shape, spec.shape, [](uint64_t a, int b) { return std::cmp_equal(a, b); })) {
    fail("tensor {} has shape [{}], but config.json calls for [{}]; use the config that was saved with it",
         spec.checkpoint_name, fmt::join(tensor.shape, ", "), fmt::join(spec.shape, ", "));
  }
  for (const WeightFormat& format : weight_formats()) {
    if (format.quantized || format.name != tensor.dtype) continue;
    const int columns = spec.shape.size() == 2 ? spec.shape.back() : 1;
    return {spec.checkpoint_name, format.type, spec.shape.front(), columns, tensor.data.data()};
  }
  fail("tensor {} has type {}; use the model's F32, F16 or BF16 weights", spec.checkpoint_name,
       printable(tensor.dtype));
}

WeightType target_type(const TensorSpec& spec, WeightType wanted) {
  if (spec.shape.size() == 1) return WeightType::kF32;
  return spec.shape.back() % weight_format(wanted).block_weights == 0 ? wanted : WeightType::kF16;
}

std::vector<TensorConversion> plan_tensors(SafetensorMap sources, const Family& family,
                                           const Hyperparameters& sizes, WeightType type) {
  std::vector<TensorConversion> conversions;
  int fallbacks = 0;
  for (const TensorSpec& spec : family.tensors(sizes)) {
    if ((spec.flags & TensorSpec::kOptional) != 0 && !sources.contains(spec.checkpoint_name)) continue;
    const bool interleaves =
        (spec.flags & TensorSpec::kRotary) != 0 && family.pairing == Rope::Pairing::kAdjacent;
    conversions.push_back({source_weight(required(sources, spec.checkpoint_name), spec),
                           {spec.name, target_type(spec, type), {spec.shape.rbegin(), spec.shape.rend()}},
                           interleaves ? sizes.head_size : 0});
    fallbacks += spec.shape.size() == 2 && conversions.back().target.type != type;
    sources.erase(spec.checkpoint_name);
  }
  for (const auto& source : sources) {
    if (source.first.ends_with(".rotary_emb.inv_freq")) continue;  // Old files saved this derived table.
    fail("tensor {} is unknown in {} models, and results without it would be wrong; use a plain text model",
         printable(source.first), family.architecture);
  }
  if (fallbacks > 0) {
    log_warning("{} tensors are kept as F16, as their rows are not whole {} blocks", fallbacks,
                weight_format(type).name);
  }
  return conversions;
}

// `divisors` outlives the result.
TensorConversion rope_divisors_tensor(std::span<const float> divisors) {
  const std::string name(kRopeDivisorsName);
  return {{name, WeightType::kF32, 1, static_cast<int>(divisors.size()), std::as_bytes(divisors).data()},
          {name, WeightType::kF32, {divisors.size()}}};
}

void refuse_to_overwrite_source(const Path& folder, const Path& output) {
  for (const std::string& name : checkpoint_files_in(folder)) {
    if (std::error_code error; std::filesystem::equivalent(folder / name, output, error)) {
      fail("{} is one of the source's own files; choose another name for the output", output.string());
    }
  }
}

void write_gguf(const Path& output, const Metadata& metadata, std::span<const TensorConversion> conversions,
                int threads) {
  std::vector<GgufWriter::Tensor> targets;
  uint64_t bytes = 0;
  for (const TensorConversion& conversion : conversions) {
    targets.push_back(conversion.target);
    bytes += conversion.target.bytes();
  }
  GgufWriter writer(output, metadata, targets);
  ProgressBar progress("converting", bytes);
  TensorEncoder encoder(writer, threads, progress);
  for (const TensorConversion& conversion : conversions) encoder.write(conversion);
  writer.commit();
}

}  // namespace

void convert_checkpoint(const Path& folder, const Path& output, const ConvertOptions& options) {
  refuse_to_overwrite_source(folder, output);
  ModelConfig config = read_model_config(folder);
  const Safetensors checkpoint(folder);
  const SafetensorMap sources = without_tied_copy(checkpoint.tensors(), config);
  const Safetensor& embedding = required(sources, kEmbeddingSource);
  const WeightType type =
      options.type.value_or(embedding.dtype == "BF16" ? WeightType::kBF16 : WeightType::kF16);

  Metadata& metadata = config.metadata;
  const Hyperparameters sizes = read_hyperparameters(metadata, config.family->architecture,
                                                     embedding.shape.empty() ? 0 : embedding.shape.front());
  std::vector<TensorConversion> conversions = plan_tensors(sources, *config.family, sizes, type);
  std::vector<float> divisors;
  if (config.llama3_scaling) {
    divisors = llama3_divisors(sizes.rope, *config.llama3_scaling);
    conversions.push_back(rope_divisors_tensor(divisors));
  }

  const std::string name = options.name.empty() ? checkpoint_name(folder) : options.name;
  metadata.set("general.name", MetadataValue::string(name));
  metadata.set("general.file_type", MetadataValue::integer(*file_type_id(weight_format(type).name)));
  metadata.set("general.quantization_version", MetadataValue::integer(kQuantizationVersion));
  add_tokenizer(folder, config.json, sizes.vocabulary, metadata);
  add_chat_templates(folder, metadata);
  add_sampling_defaults(folder, metadata);

  log_info("converting {} to {}", printable(name), weight_format(type).name);
  write_gguf(output, metadata, conversions, options.threads);
}

std::optional<WeightType> parse_conversion_type(std::string_view name) {
  for (const WeightType type : encodable_types()) {
    if (weight_format(type).name == ascii_uppercase(name)) return type;
  }
  return std::nullopt;
}

std::string conversion_type_names() {
  std::vector<std::string_view> names;
  for (const WeightType type : encodable_types()) names.push_back(weight_format(type).name);
  return fmt::to_string(fmt::join(names, ", "));
}

bool is_checkpoint_file(std::string_view relative_path) {
  constexpr auto kSettings = std::to_array<std::string_view>(
      {"added_tokens.json", "chat_template.jinja", "chat_template.json", "config.json",
       "generation_config.json", "model.safetensors.index.json", "special_tokens_map.json", "tokenizer.json",
       "tokenizer.model", "tokenizer_config.json"});
  if (const size_t slash = relative_path.rfind('/'); slash != std::string_view::npos) {
    return relative_path.substr(0, slash) == kExtraTemplatesFolder && relative_path.ends_with(".jinja");
  }
  // Mistral's repositories hold the weights a second time, as consolidated.safetensors.
  return std::ranges::find(kSettings, relative_path) != kSettings.end() ||
         (relative_path.ends_with(".safetensors") && !relative_path.starts_with("consolidated"));
}

std::vector<std::string> checkpoint_files_in(const Path& folder) {
  std::set<std::string> names;
  for (const Path& subfolder : {Path(), Path(kExtraTemplatesFolder)}) {
    std::error_code error;
    for (const auto& entry : std::filesystem::directory_iterator(folder / subfolder, error)) {
      const std::string name = (subfolder / entry.path().filename()).generic_string();
      if (is_checkpoint_file(name)) names.insert(name);
    }
  }
  return {names.begin(), names.end()};
}

std::string checkpoint_name(const Path& folder) {
  const Path full = std::filesystem::canonical(folder);
  // Hugging Face's cache: models--OWNER--NAME/snapshots/COMMIT
  const std::string cached = full.parent_path().parent_path().filename().string();
  return cached.starts_with("models--") ? cached.substr(cached.rfind("--") + 2) : full.filename().string();
}

}  // namespace ruddle
