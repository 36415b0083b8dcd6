#include "models/hyperparameters.h"

#include <algorithm>
#include <optional>

#include "base/error.h"

namespace ruddle {
namespace {

// docs/files.md states these. They keep the product of any two sizes that share a buffer inside an int.
constexpr int kMaxContext = 1 << 30;
constexpr int kMaxVocabulary = 1 << 22;
constexpr int kMaxWidth = 1 << 20;
constexpr int kMaxHeads = 1024;
constexpr int kMaxHeadSize = 1024;

class Keys {
 public:
  Keys(const Metadata& metadata, std::string_view architecture)
      : metadata_(metadata), architecture_(architecture) {}

  const Metadata& metadata() const { return metadata_; }
  std::string full(std::string_view key) const { return fmt::format("{}.{}", architecture_, key); }

  int integer(std::string_view key, int low, int high, std::optional<int> fallback = {}) const {
    return checked<int64_t>(key, "int", metadata_.integer(full(key)), low, high, fallback);
  }

  double real(std::string_view key, double low, double high, std::optional<double> fallback = {}) const {
    return checked<double>(key, "float", metadata_.real(full(key)), low, high, fallback);
  }

  [[noreturn]] void reject(std::string_view key, std::string_view problem) const {
    fail("{} {}; the model is damaged or of a kind that Ruddle doesn't run", full(key), problem);
  }

 private:
  template <class Number>
  Number checked(std::string_view key, std::string_view type, std::optional<Number> value, Number low,
                 Number high, std::optional<Number> fallback) const {
    if (!value) value = fallback;
    if (!value) {
      fail("key {0} is missing; convert the model again, or pass --override-kv {0}={1}:VALUE", full(key),
           type);
    }
    if (!(*value >= low && *value <= high)) {
      reject(key, fmt::format("is {}, outside the range {} to {}", *value, low, high));
    }
    return *value;
  }

  const Metadata& metadata_;
  std::string_view architecture_;
};

RopeSettings::Yarn read_yarn(const Keys& keys, int context) {
  RopeSettings::Yarn yarn;
  yarn.original_context = keys.integer("rope.scaling.original_context_length", 1, kMaxContext, context);
  yarn.beta_fast = keys.real("rope.scaling.yarn_beta_fast", 1e-3, 1e6, yarn.beta_fast);
  yarn.beta_slow = keys.real("rope.scaling.yarn_beta_slow", 1e-3, 1e6, yarn.beta_slow);
  yarn.truncate = keys.metadata().boolean(keys.full("rope.scaling.yarn_truncate")).value_or(yarn.truncate);
  return yarn;
}

RopeSettings read_rope(const Keys& keys, int head_size, int context) {
  RopeSettings rope;
  rope.channels = keys.integer("rope.dimension_count", 2, head_size, head_size);
  if (rope.channels % 2 != 0) keys.reject("rope.dimension_count", fmt::format("is odd ({})", rope.channels));
  rope.base = keys.real("rope.freq_base", 1.001, 1e15, rope.base);
  rope.magnitude = keys.real("rope.scaling.attn_factor", 1e-3, 1e3, 1);

  const std::string type = keys.metadata().string(keys.full("rope.scaling.type")).value_or("linear");
  if (type == "none") return rope;
  if (type != "linear" && type != "yarn") {
    keys.reject("rope.scaling.type", fmt::format("is \"{}\", not none, linear or yarn", printable(type)));
  }
  const double factor = keys.real("rope.scaling.factor", 0, 1e6, keys.real("rope.scale_linear", 0, 1e6, 0));
  if (factor >= 1e-3) rope.factor = factor;  // Writers use 0 for no scaling.
  if (type == "yarn") {
    rope.yarn = read_yarn(keys, context);
    rope.magnitude *= keys.real("rope.scaling.yarn_attn_factor", 1e-3, 1e3, yarn_magnitude(rope.factor));
  }
  return rope;
}

std::vector<int> read_windows(const Keys& keys, int layers) {
  std::vector<int> windows(layers, keys.integer("attention.sliding_window", 0, kMaxContext, 0));
  const auto slides = keys.metadata().integers(keys.full("attention.sliding_window_pattern"));
  if (!slides.empty() && slides.size() != windows.size()) {
    keys.reject("attention.sliding_window_pattern",
                fmt::format("has {} entries for {} layers", slides.size(), layers));
  }
  for (size_t layer = 0; layer < slides.size(); ++layer) {
    if (slides[layer] == 0) windows[layer] = 0;
  }
  return windows;
}

}  // namespace

Hyperparameters read_hyperparameters(const Metadata& metadata, std::string_view architecture,
                                     uint64_t embedding_rows) {
  const Keys keys(metadata, architecture);
  if (const int experts = keys.integer("expert_count", 0, kMaxWidth, 0); experts > 0) {
    fail("this is a mixture of {} experts, which Ruddle doesn't run; use a dense model", experts);
  }
  if (embedding_rows < 1 || embedding_rows > kMaxVocabulary) {
    fail("the embedding table has {} rows, outside the range 1 to {}; convert the model again",
         embedding_rows, kMaxVocabulary);
  }
  Hyperparameters sizes;
  sizes.vocabulary = static_cast<int>(embedding_rows);
  sizes.layers = keys.integer("block_count", 1, kMaxLayers);
  sizes.context = keys.integer("context_length", 1, kMaxContext);
  sizes.width = keys.integer("embedding_length", 1, kMaxWidth);
  sizes.feed_forward_width = keys.integer("feed_forward_length", 1, kMaxWidth);
  sizes.heads = keys.integer("attention.head_count", 1, kMaxHeads);
  sizes.kv_heads = keys.integer("attention.head_count_kv", 1, sizes.heads, sizes.heads);
  if (sizes.heads % sizes.kv_heads != 0) {
    keys.reject("attention.head_count_kv",
                fmt::format("is {}, which doesn't divide {} heads", sizes.kv_heads, sizes.heads));
  }
  sizes.head_size = keys.integer("attention.key_length", 2, kMaxHeadSize, sizes.width / sizes.heads);
  keys.integer("attention.value_length", sizes.head_size, sizes.head_size, sizes.head_size);
  sizes.norm_epsilon = static_cast<float>(keys.real("attention.layer_norm_rms_epsilon", 0, 1));
  sizes.windows = read_windows(keys, sizes.layers);
  sizes.rope = read_rope(keys, sizes.head_size, sizes.context);
  if (sizes.rope.yarn) {
    // Qwen's instructions switch YaRN on without raising the stated context.
    const double stretched = sizes.rope.yarn->original_context * sizes.rope.factor;
    sizes.context = static_cast<int>(std::clamp<double>(stretched, sizes.context, kMaxContext));
  }
  return sizes;
}

}  // namespace ruddle
