#include "models/hyperparameters.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "base/error.h"
#include "models/family.h"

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

// DeepSeek's 0.1 * mscale_all_dim. It moves YaRN's magnitude from the turned channels to the whole score.
double yarn_log_multiplier(const Keys& keys) {
  return keys.real("rope.scaling.yarn_log_multiplier", 0, 100, 0);
}

RopeSettings read_rope(const Keys& keys, int head_size, int context, bool latent) {
  RopeSettings rope;
  // Where Ollama writes head_dim, its dimension_count is still the width over the heads.
  const bool has_head_dim = !latent && keys.metadata().contains(keys.full("attention.head_dim"));
  rope.channels = has_head_dim ? head_size : keys.integer("rope.dimension_count", 2, head_size, head_size);
  if (rope.channels % 2 != 0) keys.reject("rope.dimension_count", fmt::format("is odd ({})", rope.channels));
  rope.base = keys.real("rope.freq_base", 1.001, 1e15, rope.base);
  rope.magnitude = keys.real("rope.scaling.attn_factor", 1e-3, 1e3, 1);

  const std::string type = keys.metadata().string(keys.full("rope.scaling.type")).value_or("linear");
  if (type == "none" || type.empty()) return rope;  // Ollama leaves it empty.
  if (type != "linear" && type != "yarn") {
    keys.reject("rope.scaling.type", fmt::format("is \"{}\", not none, linear or yarn", printable(type)));
  }
  const double factor = keys.real("rope.scaling.factor", 0, 1e6, keys.real("rope.scale_linear", 0, 1e6, 0));
  if (factor >= 1e-3) rope.factor = factor;  // Writers use 0 for no scaling.
  if (type == "yarn") {
    rope.yarn = read_yarn(keys, context);
    const double usual = latent && yarn_log_multiplier(keys) != 0 ? 1 : yarn_magnitude(rope.factor);
    rope.magnitude *= keys.real("rope.scaling.yarn_attn_factor", 1e-3, 1e3, usual);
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

Routing read_routing(const Keys& keys, const Family& family, int experts) {
  constexpr int kSigmoid = 2;  // 0 and 1 both mean softmax.
  Routing routing;
  if (keys.integer("expert_gating_func", 0, kSigmoid, 0) == kSigmoid) {
    routing.score = Routing::Score::kSigmoid;
    routing.group_rank = Routing::GroupRank::kSumOfBestTwo;  // No key says so, but V3 brought both.
  }
  routing.groups = std::max(keys.integer("expert_group_count", 0, kMaxExpertGroups, 1), 1);
  if (experts % routing.groups != 0) {
    keys.reject("expert_group_count",
                fmt::format("is {}, which doesn't divide {} experts", routing.groups, experts));
  }
  if (routing.groups > 1) routing.used_groups = keys.integer("expert_group_used_count", 1, routing.groups);
  const int candidates = experts / routing.groups * routing.used_groups;
  routing.used = keys.integer("expert_used_count", 1, std::min(candidates, kMaxUsedExperts));
  routing.normalize = family.has(Family::kNormalizedChoices);
  for (const char* key : {"norm_top_k_prob", "expert_weights_norm"})  // The first is Ollama's spelling.
    routing.normalize = keys.metadata().boolean(keys.full(key)).value_or(routing.normalize);
  // Writers use 0 for no scale.
  if (const double scale = keys.real("expert_weights_scale", 0, 1e3, 0); scale > 0)
    routing.scale = static_cast<float>(scale);
  return routing;
}

ExpertSizes read_experts(const Keys& keys, const Family& family, const Hyperparameters& sizes) {
  ExpertSizes experts;
  experts.count = keys.integer("expert_count", 0, kMaxExperts, 0);
  if (experts.count == 0) return experts;
  if (!family.has(Family::kExperts))
    keys.reject("expert_count", fmt::format("calls for {} experts in a dense architecture", experts.count));
  experts.routing = read_routing(keys, family, experts.count);
  experts.leading_dense_layers = keys.integer("leading_dense_block_count", 0, kMaxLayers, 0);

  // The first files of Qwen's mixtures had neither width.
  const bool shares = family.has(Family::kSharedExpert);
  experts.width = keys.integer("expert_feed_forward_length", 1, kMaxWidth,
                               sizes.feed_forward_width / (shares ? experts.routing.used : 1));
  experts.shared_width =
      shares ? keys.integer("expert_shared_feed_forward_length", 1, kMaxWidth, sizes.feed_forward_width)
             : experts.width * keys.integer("expert_shared_count", 0, kMaxWidth / experts.width, 0);
  return experts;
}

void read_plain_heads(const Keys& keys, Hyperparameters& sizes) {
  sizes.kv_heads = keys.integer("attention.head_count_kv", 1, sizes.heads, sizes.heads);
  if (sizes.heads % sizes.kv_heads != 0) {
    keys.reject("attention.head_count_kv",
                fmt::format("is {}, which doesn't divide {} heads", sizes.kv_heads, sizes.heads));
  }
  sizes.head_size = keys.integer("attention.key_length", 2, kMaxHeadSize, sizes.width / sizes.heads);
  keys.integer("attention.value_length", sizes.head_size, sizes.head_size, sizes.head_size);
  sizes.rope = read_rope(keys, sizes.head_size, sizes.context, false);
}

void read_latent_heads(const Keys& keys, Hyperparameters& sizes) {
  LatentSizes& latent = sizes.latent.emplace();
  // Files with split matrices give the cached head's sizes under the plain keys.
  latent.joined = !keys.metadata().contains(keys.full("attention.key_length_mla"));
  const std::string suffix = latent.joined ? "" : "_mla";
  const int key_size = keys.integer("attention.key_length" + suffix, 3, kMaxHeadSize);
  latent.value_size = keys.integer("attention.value_length" + suffix, 1, kMaxHeadSize);
  sizes.rope = read_rope(keys, key_size - 1, sizes.context, true);
  latent.plain_key_size = key_size - sizes.rope.channels;
  latent.rank = keys.integer("attention.kv_lora_rank", 2, kMaxHeadSize - sizes.rope.channels);
  if (latent.rank % 2 != 0) keys.reject("attention.kv_lora_rank", fmt::format("is odd ({})", latent.rank));
  latent.query_rank = keys.integer("attention.q_lora_rank", 0, kMaxWidth, 0);
  if (sizes.rope.yarn)
    latent.score_factor = std::pow(yarn_magnitude(sizes.rope.factor, 10 * yarn_log_multiplier(keys)), 2);
  sizes.kv_heads = 1;
  sizes.head_size = latent.rank + sizes.rope.channels;
}

}  // namespace

Hyperparameters read_hyperparameters(const Metadata& metadata, const Family& family,
                                     uint64_t embedding_rows) {
  const Keys keys(metadata, family.architecture);
  if (embedding_rows < 1 || embedding_rows > kMaxVocabulary) {
    fail("the embedding table has {} rows, outside the range 1 to {}; convert the model again",
         embedding_rows, kMaxVocabulary);
  }
  Hyperparameters sizes;
  sizes.vocabulary = static_cast<int>(embedding_rows);
  sizes.layers = keys.integer("block_count", 1, kMaxLayers);
  sizes.prediction_layers = keys.integer("nextn_predict_layers", 0, sizes.layers - 1, 0);
  sizes.layers -= sizes.prediction_layers;
  sizes.context = keys.integer("context_length", 1, kMaxContext);
  sizes.width = keys.integer("embedding_length", 1, kMaxWidth);
  sizes.feed_forward_width = keys.integer("feed_forward_length", 1, kMaxWidth);
  sizes.heads = keys.integer("attention.head_count", 1, kMaxHeads);
  (family.has(Family::kLatentAttention) ? read_latent_heads : read_plain_heads)(keys, sizes);
  sizes.norm_epsilon = static_cast<float>(keys.real("attention.layer_norm_rms_epsilon", 0, 1));
  sizes.windows = read_windows(keys, sizes.layers);
  sizes.experts = read_experts(keys, family, sizes);
  if (sizes.rope.yarn) {
    // Qwen's instructions switch YaRN on without raising the stated context.
    const double stretched = sizes.rope.yarn->original_context * sizes.rope.factor;
    sizes.context = static_cast<int>(std::clamp<double>(stretched, sizes.context, kMaxContext));
  }
  return sizes;
}

}  // namespace ruddle
