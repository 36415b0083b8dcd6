#include "convert/convert.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "convert/chat_metadata.h"
#include "convert/checkpoint_files.h"
#include "convert/model_config.h"
#include "convert/tensor_plan.h"
#include "convert/tokenizer_metadata.h"
#include "formats/safetensors.h"
#include "models/adapter.h"
#include "models/checkpoint_names.h"
#include "models/pooling.h"

namespace ruddle {
namespace {

// A tied pair may be saved under either name, or both. Two that differ are not tied, whatever the config
// says. An embedding model needs no head at all.
SafetensorMap without_tied_copy(SafetensorMap tensors, const ModelConfig& config) {
  if (pooling_of(config.metadata) != Pooling::kNone) {
    std::erase_if(tensors, [](const auto& entry) { return is_unused_in_embeddings(entry.first); });
    return tensors;
  }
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

// An adapter may train the two uses of a tied table apart, and the file then needs both.
SafetensorMap with_replacements(SafetensorMap tensors, Adapter& adapter) {
  const std::string embedding(kEmbeddingSource), output(kOutputSource);
  const bool tied = tensors.try_emplace(output, required_tensor(tensors, embedding)).second;
  if (tied) adapter.tie_tables();
  for (const auto& [name, tensor] : adapter.replacements()) {
    tensors[name] = tensor;
    tensors.erase(name + "_scale_inv");
  }
  if (tied && !adapter.changes_tables() && std::ranges::equal(tensors[embedding].data, tensors[output].data))
    tensors.erase(output);
  return tensors;
}

void attach_changes(std::vector<TensorConversion>& tensors, const std::vector<TensorSpec>& specs,
                    Adapter& adapter) {
  for (TensorConversion& tensor : tensors) {
    const TensorSpec& spec = *std::ranges::find(specs, tensor.target.name, &TensorSpec::name);
    for (int index = 0; index < std::ssize(tensor.sources); ++index) {
      if (auto change = adapter.take_change(spec, index))
        tensor.sources[index].change = std::make_shared<MatrixChange>(std::move(*change));
    }
  }
  adapter.check_changes_are_taken();
}

// Training may add tokens or change the template, so what an adapter's folder has comes before the base's.
void add_text_metadata(const Path& base, const Path& adapter, int vocabulary, ModelConfig& config) {
  const auto adapter_has = [&](const char* name) {
    std::error_code error;
    return !adapter.empty() && std::filesystem::exists(adapter / name, error);
  };
  const Path& generation = adapter_has("generation_config.json") ? adapter : base;
  add_tokenizer(adapter_has("tokenizer.json") || adapter_has("tokenizer.model") ? adapter : base, config.json,
                JsonValue::read_if_present(generation / "generation_config.json"), vocabulary,
                config.metadata);
  if (!adapter.empty()) add_chat_templates(adapter, config.metadata);
  if (!config.metadata.contains("tokenizer.chat_template")) add_chat_templates(base, config.metadata);
  add_sampling_defaults(generation, config.metadata);
}

// `values` outlives the result.
TensorConversion computed_tensor(const std::string& name, std::span<const float> values) {
  return {{SourceMatrix{.name = name,
                        .rows = 1,
                        .columns = static_cast<int>(values.size()),
                        .data = std::as_bytes(values).data()}},
          {name, WeightType::kF32, {values.size()}}};
}

// Makes the first prediction layer part of the file, if the checkpoint has one.
void add_prediction_head(const SafetensorMap& sources, ModelConfig& config, Hyperparameters& sizes) {
  // llama.cpp refuses a deepseek2 file that has one.
  if (!config.family->has(Family::kPredictionHead) || sizes.latent ||
      !sources.contains(fmt::format("model.layers.{}.eh_proj.weight", sizes.layers)))
    return;
  sizes.drafts = true;
  const std::string prefix = std::string(config.family->architecture) + '.';
  config.metadata.set(prefix + "block_count", MetadataValue::integer(sizes.layers + 1));
  config.metadata.set(prefix + "nextn_predict_layers", MetadataValue::integer(1));
}

void refuse_to_overwrite_source(const Path& folder, const Path& output) {
  for (const std::string& name : checkpoint_files_in(folder)) {
    if (std::error_code error; std::filesystem::equivalent(folder / name, output, error)) {
      fail("{} is one of the source's own files; choose another name for the output", output.string());
    }
  }
}

// All that follows from the config and the tensors' shapes.
struct Conversion {
  Conversion(ModelConfig& config, const Safetensors& checkpoint, const ConvertOptions& options,
             const std::string& name, bool have_values, Adapter* adapter = nullptr) {
    SafetensorMap sources = without_tied_copy(text_tensors(checkpoint.tensors(), config), config);
    const std::string dtype = required_tensor(sources, kEmbeddingSource).dtype;
    const bool keeps_type = dtype == "BF16" || (dtype == "F32" && options.keeps_f32);
    const TypeMix mix = options.mix.value_or(*parse_type_mix(keeps_type ? dtype : "F16"));
    if (adapter != nullptr) sources = with_replacements(std::move(sources), *adapter);
    const Safetensor& embedding = required_tensor(sources, kEmbeddingSource);

    move_tensors_to_keys(sources, config, have_values);
    Metadata& metadata = config.metadata;
    sizes =
        read_hyperparameters(metadata, *config.family, embedding.shape.empty() ? 0 : embedding.shape.front());
    add_prediction_head(sources, config, sizes);
    tensors = plan_tensors(sources, config, sizes);
    if (adapter != nullptr) attach_changes(tensors, config.family->tensors(sizes), *adapter);
    for (const auto& [own_name, values] : config.computed_tensors)
      tensors.push_back(computed_tensor(own_name, values));
    metadata.set("general.name", MetadataValue::string(name));
    choose_types(mix, options.encoding, metadata, tensors);
  }

  Hyperparameters sizes;
  std::vector<TensorConversion> tensors;
};

}  // namespace

std::vector<Path> convert_checkpoint(const Path& folder, const Path& output, const ConvertOptions& options) {
  refuse_to_overwrite_source(folder, output);
  std::optional<Adapter> adapter;
  if (!options.adapter.empty()) {
    refuse_to_overwrite_source(options.adapter, output);
    adapter.emplace(options.adapter);
  } else if (std::error_code error;
             std::filesystem::exists(folder / kAdapterWeightsFile, error) && !holds_only_adapter(folder)) {
    log_warning("{} also holds an adapter, which is left out unless --lora names it", folder.string());
  }
  ModelConfig config = read_model_config(folder);
  const Safetensors checkpoint(folder);
  const std::string name = options.name.empty() ? checkpoint_name(folder) : options.name;
  const Conversion conversion(config, checkpoint, options, name, /*have_values=*/true,
                              adapter ? &*adapter : nullptr);
  add_text_metadata(folder, options.adapter, conversion.sizes.vocabulary, config);

  log_info("converting {}", printable(name));
  return write_model(output, config.metadata, conversion.tensors, options.encoding);
}

GgufLayout converted_layout(ModelConfig config, const Safetensors& checkpoint,
                            const ConvertOptions& options) {
  const Conversion conversion(config, checkpoint, options, options.name, /*have_values=*/false);
  return lay_out_gguf(config.metadata, targets_of(conversion.tensors));
}

}  // namespace ruddle
