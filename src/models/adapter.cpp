#include "models/adapter.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/ascii.h"
#include "base/error.h"
#include "base/log.h"
#include "models/checkpoint_names.h"

namespace ruddle {
namespace {

constexpr std::string_view kPrefix = "base_model.model.";
constexpr std::string_view kTokenRows = ".token_adapter.trainable_tokens_delta";
constexpr std::string_view kEmbeddingModule = "model.embed_tokens";
constexpr std::string_view kDecoderModule = "model.";
constexpr std::string_view kOutputModule = "lm_head";
constexpr int kMaxRank = 1 << 16;

bool holds(const Path& folder, std::string_view name) {
  std::error_code error;
  return std::filesystem::exists(folder / name, error);
}

// "lm_head" for "lm_head.weight".
std::string module_of(std::string_view tensor) { return std::string(tensor.substr(0, tensor.rfind('.'))); }

bool erase_part(std::string& name, std::string_view part) {
  const size_t at = name.find(part);
  if (at != std::string::npos) name.erase(at, part.size());
  return at != std::string::npos;
}

JsonValue read_config(const Path& folder) {
  if (!holds(folder, kAdapterConfigFile))
    fail("{} has no {}; name the folder that PEFT saved", folder.string(), kAdapterConfigFile);
  JsonValue config = JsonValue::read(folder / kAdapterConfigFile);
  constexpr std::string_view kRemedy =
      "; only LoRA and DoRA apply, so merge it with PEFT and convert the result";
  if (config["peft_type"].string() != "LORA") config["peft_type"].reject(kRemedy);
  if (config["use_qalora"].boolean(false)) config["use_qalora"].reject(kRemedy);
  for (const char* variant :
       {"alora_invocation_tokens", "arrow_config", "kasa_config", "layer_replication", "use_bdlora"}) {
    if (config[variant]) config[variant].reject(kRemedy);
  }
  if (const JsonValue start = config["init_lora_weights"]; start.is_string()) {
    for (const char* method : {"ASTRA", "CORDA", "LOFTQ", "LORA_GA", "OLORA", "PISSA"}) {
      if (!ascii_uppercase(start.string()).starts_with(method)) continue;
      start.reject(", which alters the base's weights too; merge it with PEFT and convert the result");
    }
  }
  return config;
}

Path weights_path(const Path& folder) {
  if (holds(folder, kAdapterWeightsFile)) return folder / kAdapterWeightsFile;
  fail("{} has no {}; save the adapter there with safe_serialization=True", folder.string(),
       kAdapterWeightsFile);
}

// As in PEFT, a key is a regular expression for the whole of a module's name, or for all after one of its
// dots.
std::vector<std::pair<NamePattern, JsonValue>> read_patterns(const JsonValue& patterns, const Path& folder) {
  std::vector<std::pair<NamePattern, JsonValue>> all;
  for (const JsonValue& value : patterns.members()) {
    all.emplace_back(
        NamePattern(fmt::format(R"(^(.*\.)?({})$)", value.key()),
                    fmt::format("{}, {}", (folder / kAdapterConfigFile).string(), patterns.key())),
        value);
  }
  return all;
}

std::vector<float> transposed(const std::vector<float>& values, size_t rows) {
  std::vector<float> result(values.size());
  const size_t columns = values.size() / rows;
  for (size_t i = 0; i < values.size(); ++i) result[i % columns * rows + i / columns] = values[i];
  return result;
}

Weight rows_of(Weight matrix, int first, int count) {
  matrix.data = matrix.row(first);
  matrix.rows = count;
  return matrix;
}

}  // namespace

void MatrixChange::apply(int row, std::span<float> values) const {
  if (const auto found = new_rows.find(row); found != new_rows.end())
    std::ranges::copy(found->second, values.begin());
  for (int k = 0; k < rank; ++k) {
    const float factor = b[static_cast<size_t>(row) * rank + k];
    const float* direction = &a[k * values.size()];
    for (size_t i = 0; i < values.size(); ++i) values[i] += factor * direction[i];
  }
  if (magnitudes.empty()) return;
  const double length = std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0));
  const float factor = length > 0 ? static_cast<float>(magnitudes[row] / length) : 0;
  for (float& value : values) value *= factor;
}

Adapter::Adapter(const Path& folder, double strength)
    : folder_(folder),
      strength_(strength),
      config_(read_config(folder)),
      ranks_(read_patterns(config_["rank_pattern"], folder)),
      alphas_(read_patterns(config_["alpha_pattern"], folder)),
      file_(weights_path(folder)) {
  int skipped = 0;
  for (const auto& [name, tensor] : parse_safetensors(file_.bytes(), file_.path().string())) {
    const std::string saved = name.starts_with(kPrefix) ? name.substr(kPrefix.size()) : name;
    const std::optional<std::string> text_name = text_tensor_name(saved);
    if (text_name) sort_tensor(*text_name, tensor);
    if (text_name && *text_name != saved && text_name->starts_with(kDecoderModule))
      saved_decoder_ = saved.substr(0, saved.size() - text_name->size() + kDecoderModule.size());
    skipped += text_name ? 0 : 1;
  }
  if (skipped > 0) log_info("skipping the adapter's {} tensors for images and sound", skipped);
  if (parts_.empty() && replacements_.empty())
    fail("{} holds no tensors; save the adapter again, from a model that isn't sharded",
         file_.path().string());
  if (strength != 1 &&
      (config_["use_dora"].boolean(false) || config_["trainable_token_indices"] ||
       !config_["modules_to_save"].items().empty() || config_["bias"].string("none") != "none")) {
    fail("{} trains more than low-rank products, so it can't be scaled by {}; use --lora", folder.string(),
         strength);
  }
}

// PEFT wraps each module that it adapts, and the wrappers show in the names of the base's tensors.
void Adapter::sort_tensor(const std::string& name, const Safetensor& tensor) {
  if (name.find(".lora_") != std::string::npos || name.ends_with(kTokenRows)) {
    parts_[name.ends_with(".lora_magnitude_vector.weight") ? module_of(name) : name] = tensor;
    return;
  }
  std::string plain = name;
  erase_part(plain, ".token_adapter");
  const bool is_wrapped = erase_part(plain, ".base_layer") || erase_part(plain, ".original_module");
  if (erase_part(plain, ".modules_to_save") || (!is_wrapped && is_saved_whole(module_of(plain)))) {
    replacements_[plain] = tensor;
  } else {
    originals_[plain] = tensor;
    replacements_.try_emplace(plain, tensor);
  }
}

bool Adapter::is_saved_whole(std::string_view module) const {
  return std::ranges::any_of(config_["modules_to_save"].items(),
                             [&](const JsonValue& ending) { return module.ends_with(ending.string()); });
}

void Adapter::tie_tables() {
  tied_ = true;
  const std::string embedding(kEmbeddingSource), output(kOutputSource);
  if (config_["ensure_weight_tying"].boolean(false) && replacements_.contains(embedding))
    replacements_[output] = replacements_[embedding];
  for (const auto& [from, to] : {std::pair(embedding, output), std::pair(output, embedding)}) {
    if (originals_.contains(from)) replacements_.try_emplace(to, originals_[from]);
  }
}

bool Adapter::changes_tables() const {
  return std::ranges::any_of(parts_, [](const auto& part) {
    return part.first.starts_with(std::string(kEmbeddingModule) + '.') ||
           part.first.starts_with(kOutputModule);
  });
}

Adapter::Scaling Adapter::scaling_of(std::string module) const {
  if (!saved_decoder_.empty() && module.starts_with(kDecoderModule))
    module.replace(0, kDecoderModule.size(), saved_decoder_);
  // A parameter that was targeted by its own name is matched by that name too.
  const std::string parameter = module + ".weight";
  const bool is_parameter = std::ranges::any_of(
      config_["target_parameters"].items(),
      [&](const auto& target) { return ('.' + parameter).ends_with('.' + target.string()); });
  const auto setting = [&](const Patterns& patterns, std::string_view usual) {
    for (const auto& [pattern, value] : patterns) {
      if (pattern.found_in(is_parameter ? parameter : module)) return value;
    }
    return config_[usual];
  };
  const JsonValue stated = setting(ranks_, "r");
  const int64_t rank = stated.integer(8);
  if (rank < 1 || rank > kMaxRank) stated.reject(", outside the range 1 to 65536; fix the file");
  const double divisor = config_["use_rslora"].boolean(false) ? std::sqrt(rank) : static_cast<double>(rank);
  return {static_cast<int>(rank),
          static_cast<float>(strength_ * setting(alphas_, "lora_alpha").real(8) / divisor)};
}

Weight Adapter::view(const std::string& name, const Safetensor& tensor, const std::vector<int>& shape) const {
  if (!tensor.has_shape(shape)) {
    const bool is_resized = (name == kEmbeddingSource || name == kOutputSource) && tensor.shape.size() == 2 &&
                            std::cmp_equal(tensor.shape[1], shape[1]);
    fail("the adapter's tensor {} has shape [{}], but the model and {} call for [{}]; {}", name,
         fmt::join(tensor.shape, ", "), kAdapterConfigFile, fmt::join(shape, ", "),
         is_resized ? "merge an adapter that resizes the vocabulary with `ruddle convert --lora`"
                    : "use the base that it was trained on");
  }
  if (const auto type = tensor.float_type())
    return {name, *type, shape.front(), shape.size() > 1 ? shape.back() : 1, tensor.data.data()};
  fail("the adapter's tensor {} has type {}; save it as F32, F16 or BF16", name, printable(tensor.dtype));
}

Weight Adapter::take(const std::string& name, const std::vector<int>& shape) {
  const auto found = parts_.find(name);
  if (found == parts_.end())
    fail("{} lacks tensor {}; download or save it again", file_.path().string(), name);
  taken_.insert(name);
  return view(name, found->second, shape);
}

std::vector<float> Adapter::floats(const Weight& matrix, float factor) const {
  const std::vector<std::byte> aligned(matrix.data, matrix.data + matrix.bytes());
  std::vector<float> values(static_cast<size_t>(matrix.rows) * matrix.columns);
  dequantize(matrix.type, aligned.data(), values);
  for (float& value : values) {
    value *= factor;
    if (!std::isfinite(value))
      fail("tensor {} of {} holds {}; download or train it again", matrix.name, file_.path().string(), value);
  }
  return values;
}

std::optional<Weight> Adapter::take_replacement(const TensorSpec& spec) {
  const auto found = replacements_.find(spec.checkpoint_name);
  if (found == replacements_.end() || spec.shape.size() > 2) return std::nullopt;
  taken_.insert(found->first);
  return view(found->first, found->second, spec.shape);
}

std::optional<MatrixChange> Adapter::take_change(const TensorSpec& spec, int index) {
  std::string module = module_of(spec.checkpoint_name);
  if (spec.shape.size() == 1)
    return spec.checkpoint_name.ends_with(".bias") ? take_bias(module, spec.shape[0]) : std::nullopt;
  if (spec.is_bias()) return std::nullopt;  // Those of experts.
  const int rows = spec.shape[spec.shape.size() - 2], columns = spec.shape.back();
  if (const size_t at = module.find(kExpertNumber); at != std::string::npos) {
    auto change = take_linear(module.replace(at, kExpertNumber.size(), std::to_string(index)), rows, columns);
    return change ? change : take_fused_expert(spec, index);
  }
  const bool is_part = spec.slice && spec.slice->name == spec.checkpoint_name && spec.slice->shape[0] > rows;
  if (spec.shape.size() == 3 || is_part) return take_head(spec, index);
  if (auto change = take_tokens(module, rows, columns)) return change;
  if (module.starts_with(kEmbeddingModule)) return take_embedding(module, rows, columns);
  auto change = take_linear(module, rows, columns);
  // transformers 5 has another name for Mixtral's router.
  return change || !spec.slice ? change : take_linear(module_of(spec.slice->name), rows, columns);
}

std::optional<MatrixChange> Adapter::take_bias(const std::string& module, int rows) {
  const std::string name = module + ".lora_B.bias";
  if (!parts_.contains(name)) return std::nullopt;
  return MatrixChange{.rank = 1, .a = {1}, .b = floats(take(name, {rows}), scaling_of(module).scale)};
}

std::optional<MatrixChange> Adapter::take_linear(const std::string& module, int rows, int columns) {
  if (!parts_.contains(module + ".lora_A.weight")) return std::nullopt;
  const auto [rank, scale] = scaling_of(module);
  MatrixChange change{.rank = rank,
                      .a = floats(take(module + ".lora_A.weight", {rank, columns})),
                      .b = floats(take(module + ".lora_B.weight", {rows, rank}), scale)};
  if (config_["use_dora"].boolean(false))
    change.magnitudes = floats(take(module + ".lora_magnitude_vector", {rows}));
  return change;
}

// PEFT holds the factors of the table's transpose.
std::optional<MatrixChange> Adapter::take_embedding(const std::string& module, int rows, int columns) {
  if (!parts_.contains(module + ".lora_embedding_A")) return std::nullopt;
  if (config_["use_dora"].boolean(false))
    fail("DoRA can't be applied to {}; merge the adapter with PEFT and convert the result", module);
  const auto [rank, scale] = scaling_of(module);
  return MatrixChange{.rank = rank,
                      .a = transposed(floats(take(module + ".lora_embedding_B", {columns, rank})), columns),
                      .b = transposed(floats(take(module + ".lora_embedding_A", {rank, rows}), scale), rank)};
}

// Despite its name, the tensor holds the tokens' new rows.
std::optional<MatrixChange> Adapter::take_tokens(const std::string& module, int rows, int columns) {
  const bool follows_embedding = tied_ && module == kOutputModule && !is_saved_whole(module) &&
                                 !parts_.contains(module + std::string(kTokenRows));
  const std::string owner = follows_embedding ? std::string(kEmbeddingModule) : module;
  const std::string name = owner + std::string(kTokenRows);
  if (!parts_.contains(name)) return std::nullopt;
  JsonValue listed = config_["trainable_token_indices"];
  if (!listed.is_array()) {
    for (const JsonValue& member : listed.members()) {
      if (owner.ends_with(member.key())) listed = member;
    }
  }
  const std::vector<JsonValue> ids = listed.items();
  const Weight trained = take(name, {static_cast<int>(ids.size()), columns});
  MatrixChange change = take_linear(module, rows, columns).value_or(MatrixChange());
  for (int i = 0; i < trained.rows; ++i) {
    if (ids[i].integer() < 0 || ids[i].integer() >= rows) {
      ids[i].reject(fmt::format(
          ", but the model has {} tokens; save the adapter with save_embedding_layers=True, and merge it",
          rows));
    }
    change.new_rows[static_cast<int>(ids[i].integer())] = floats(rows_of(trained, i, 1));
  }
  return change;
}

// transformers 5 holds a layer's experts in two parameters of one module. PEFT wraps that module once for
// each, and only the shapes tell which wrapper is whose: A is [experts][rank][columns], and B
// [rows][rank][experts].
std::optional<MatrixChange> Adapter::take_fused_expert(const TensorSpec& spec, int expert) {
  const TensorSpec::Slice& fused = *spec.slice;
  const int experts = fused.shape[0], all_rows = fused.shape[fused.transposed ? 2 : 1],
            columns = spec.shape[2];
  for (const char* wrapper : {"", ".base_layer"}) {
    const std::string module = module_of(fused.name) + wrapper;
    const auto a = parts_.find(module + ".lora_A.weight"), b = parts_.find(module + ".lora_B.weight");
    if (a == parts_.end() || b == parts_.end() || a->second.shape.size() != 2 ||
        b->second.shape.size() != 2 || std::cmp_not_equal(a->second.shape[1], columns) ||
        std::cmp_not_equal(b->second.shape[0], all_rows))
      continue;
    const auto [rank, scale] = scaling_of(fused.name);
    const Weight all_a = take(a->first, {experts * rank, columns});
    const Weight all_b = take(b->first, {all_rows, rank * experts});
    const size_t value_bytes = row_bytes(all_b.type, 1), count = static_cast<size_t>(spec.shape[1]) * rank;
    std::vector<std::byte> gathered(count * value_bytes);
    for (size_t i = 0; i < count; ++i) {
      const std::byte* row =
          all_b.row(fused.first_row + static_cast<int>(i / rank) * fused.turns + fused.turn);
      std::copy_n(row + (i % rank * experts + expert) * value_bytes, value_bytes, &gathered[i * value_bytes]);
    }
    return MatrixChange{.rank = rank,
                        .a = floats(rows_of(all_a, expert * rank, rank)),
                        .b = floats({all_b.name, all_b.type, spec.shape[1], rank, gathered.data()}, scale)};
  }
  return std::nullopt;
}

// Some rows of a larger matrix: one head's keys or values in latent attention, or an indexer's queries or
// key.
std::optional<MatrixChange> Adapter::take_head(const TensorSpec& spec, int head) {
  const TensorSpec::Slice& whole = *spec.slice;
  const std::string module = module_of(whole.name);
  if (!parts_.contains(module + ".lora_A.weight")) return std::nullopt;
  if (config_["use_dora"].boolean(false))
    fail("DoRA can't be applied to {}; merge the adapter with PEFT and convert the result", module);
  const auto [rank, scale] = scaling_of(module);
  const int first = head * (whole.shape[0] / spec.shape[0]) + whole.first_row;
  const int rows = spec.shape[spec.shape.size() - (whole.transposed ? 1 : 2)];
  MatrixChange change{
      .rank = rank,
      .a = floats(take(module + ".lora_A.weight", {rank, whole.shape[1]})),
      .b = floats(rows_of(take(module + ".lora_B.weight", {whole.shape[0], rank}), first, rows), scale)};
  if (!whole.transposed) return change;
  return MatrixChange{.rank = rank, .a = transposed(change.b, rows), .b = transposed(change.a, rank)};
}

void Adapter::check_changes_are_taken() const {
  for (const auto& [name, tensor] : parts_) {
    if (taken_.contains(name)) continue;
    if (name.ends_with(".lora_B.bias")) {
      fail("the adapter's tensor {} adds to a bias that the model doesn't have; train it without lora_bias",
           printable(name));
    }
    fail(
        "the adapter's tensor {} fits nothing in the model, and results without it would be wrong; use the "
        "base "
        "that it was trained on",
        printable(name));
  }
}

void Adapter::check_replacements_are_taken() const {
  for (const auto& [name, tensor] : replacements_) {
    if (taken_.contains(name)) continue;
    fail("the adapter's tensor {} can't replace any of the model's; merge it with `ruddle convert --lora`",
         printable(name));
  }
}

bool holds_only_adapter(const Path& folder) {
  return holds(folder, kAdapterConfigFile) && !holds(folder, "model.safetensors") &&
         !holds(folder, "model.safetensors.index.json");
}

}  // namespace ruddle
