// Qwen4-Exp: Qwen3.5's layers over a residual of several streams, with attention to only the blocks that an
// indexer picks, and embeddings of hashed n-grams before one layer.
#include <algorithm>
#include <bit>
#include <limits>

#include "base/error.h"
#include "models/config_translator.h"
#include "models/decoder.h"
#include "models/delta_net.h"
#include "models/experts.h"

namespace ruddle {

Family qwen35moe_family();

namespace {

constexpr std::string_view kDefaults = R"({"head_dim": 256, "max_position_embeddings": 32768,
    "num_key_value_heads": 2, "linear_conv_kernel_dim": 4, "linear_key_head_dim": 128,
    "linear_value_head_dim": 128, "linear_num_key_heads": 16, "linear_num_value_heads": 32,
    "num_nextn_predict_layers": 1, "num_experts": 512, "num_experts_per_tok": 10, "moe_intermediate_size": 512,
    "shared_expert_intermediate_size": 512, "norm_topk_prob": true, "hc_count": 4, "hc_lowrank": 320,
    "ple_conv_kernel_size": 4, "ngram_size": 3, "heads_per_ngram": 8, "ngram_vocab_size_base": 20000000,
    "indexer_budget": null})";

constexpr std::string_view kTableName = "per_layer_token_embd.weight";
constexpr int kMaxStreams = 64;
constexpr int kMaxBlockTokens = 8;  // A power of two whose earlier positions the ring holds.
constexpr int kMaxTableRows = std::numeric_limits<int>::max();

struct NgramSizes {
  int layer = 0;
  int head_size = 0;
  int table_rows = 0;  // That the heads use.
  int taps = 0;
  EmbedNgrams op;  // With only its hashes.

  int width() const { return head_size * static_cast<int>(op.heads.size()); }
  int spacing() const { return static_cast<int>(op.multipliers.size()); }
};

std::optional<NgramSizes> read_ngrams(const Hyperparameters& sizes) {
  const Keys& keys = sizes.keys;
  if (!keys.has("ple.layers")) return std::nullopt;
  NgramSizes ngrams{.layer = static_cast<int>(keys.list("ple.layers", 1, 0, sizes.layers - 1).front())};
  const int longest = keys.integer("ple.ngram_size", 2, kLongestRingReach);
  const int each = keys.integer("ple.heads_per_ngram", 1, kMaxHeads), heads = (longest - 1) * each;
  ngrams.head_size = keys.integer("embedding_length_per_layer_input", 1, kMaxWidth / heads);
  ngrams.taps = keys.integer("ple.conv_kernel", 1, 1 + kLongestRingReach / longest);
  ngrams.op.boundary = keys.integer("ple.eos_token_id", 0, sizes.vocabulary - 1);
  const auto multipliers =
      keys.list("ple.layer_multipliers", longest, 0, std::numeric_limits<int64_t>::max());
  ngrams.op.multipliers.assign(multipliers.begin(), multipliers.end());
  const auto firsts = keys.list("ple.head_offsets", heads, 0, kMaxTableRows);
  const auto counts = keys.list("ple.head_vocab_sizes", heads, 1, kMaxTableRows);
  for (int head = 0; head < heads; ++head) {
    const int64_t end = firsts[head] + counts[head];
    if (end > kMaxTableRows) keys.reject("ple.head_offsets", fmt::format("calls for {} rows", end));
    ngrams.op.heads.push_back(
        {2 + head / each, static_cast<int>(firsts[head]), static_cast<int>(counts[head])});
    ngrams.table_rows = std::max(ngrams.table_rows, static_cast<int>(end));
  }
  return ngrams;
}

// What this family has beyond Qwen3.5.
struct OwnSizes {
  explicit OwnSizes(const Hyperparameters& sizes)
      : streams(
            sizes.keys.integer("hyper_connection.count", 2, std::min(kMaxStreams, kMaxWidth / sizes.width))),
        wide(streams * sizes.width),
        rank(sizes.keys.integer("hyper_connection.low_rank", 1, kMaxWidth)),
        index_heads(sizes.keys.integer("attention.indexer.head_count", 1, kMaxHeads)),
        index_size(sizes.keys.integer("attention.indexer.key_length", sizes.rope.channels, kMaxHeadSize)),
        budget(sizes.keys.integer("attention.indexer.top_k", 1, kMaxWidth)),
        block_tokens(
            sizes.keys.for_each_layer("attention.compress_ratios", sizes.layers, 0, kMaxBlockTokens, 0)),
        ngrams(read_ngrams(sizes)) {
    if (sizes.experts.count == 0 || !sizes.has_experts(0))
      sizes.keys.reject("expert_count", "leaves a layer without experts");
    if (index_size % kBlockKeyAlignment != 0)
      sizes.keys.reject("attention.indexer.key_length",
                        fmt::format("is {}, not a multiple of {}", index_size, kBlockKeyAlignment));
    for (const int tokens : block_tokens) {
      if (tokens > 0 && (!std::has_single_bit(static_cast<unsigned>(tokens)) || budget % tokens != 0))
        sizes.keys.reject("attention.compress_ratios",
                          fmt::format("has {}, not a power of two that divides {}", tokens, budget));
    }
  }

  int streams;
  int wide;
  int rank;
  int index_heads;
  int index_size;
  int budget;
  std::vector<int> block_tokens;  // For each layer; 0 where attention sees everything.
  std::optional<NgramSizes> ngrams;
};

// A mixer makes a block's input from the streams. With `injects`, it also weighs what each gets back.
TensorSpecs mixer_tensors(const OwnSizes& own, const std::string& name, const std::string& module,
                          bool injects) {
  TensorSpecs specs = {
      {name + "_norm.weight", module + ".hc_norm.weight", {own.wide}},
      {name + "_down.weight", module + ".input_mix_weight_down.weight", {own.rank, own.wide}},
      {name + "_up.weight", module + ".input_mix_weight_up.weight", {own.wide, own.rank}}};
  if (injects)
    specs.push_back(
        {name + "_inject.weight", module + ".block_inject_weight.weight", {own.streams, own.wide}});
  return specs;
}

TensorSpecs indexer_tensors(const OwnSizes& own, int width) {
  const std::string both = "self_attn.indexer.index_qk_proj.weight";
  const int queries = own.index_heads * own.index_size;
  const std::vector<int> shape = {queries + own.index_size, width};
  return {
      {"indexer.q_proj.weight", both, {queries, width}, 0, TensorSpec::Slice{both, shape}},
      {"indexer.k_proj.weight", both, {own.index_size, width}, 0, TensorSpec::Slice{both, shape, queries}},
      {"indexer.q_norm.weight", "self_attn.indexer.q_layernorm.weight", {own.index_size}},
      {"indexer.k_norm.weight", "self_attn.indexer.k_layernorm.weight", {own.index_size}}};
}

TensorSpecs ngram_layer_tensors(const OwnSizes& own, int width) {
  const std::string convolution = "ple.conv1d.weight";
  const int taps = own.ngrams->taps;
  TensorSpecs specs = {{"ple_key.weight", "ple.key_proj.weight", {own.wide, own.ngrams->width()}},
                       {"ple_value.weight", "ple.value_proj.weight", {width, own.ngrams->width()}},
                       {"ple_conv1d.weight",
                        convolution,
                        {own.wide, taps},
                        TensorSpec::kExact,
                        TensorSpec::Slice{convolution, {own.wide, 1, taps}}}};
  for (const std::string norm : {"norm_key.weight", "norm_query.weight", "norm_conv.weight"})
    specs.push_back(
        {"ple_" + norm, "ple." + norm, {own.wide}, 0, std::nullopt, {Transform::Values::kPlusOne}});
  return specs;
}

std::string ngram_module(int64_t layer) { return fmt::format("model.layers.{}.ple.ple_embedding.", layer); }

TensorSpecs tensors(const Hyperparameters& sizes) {
  const OwnSizes own(sizes);
  const std::vector<int> recurrent = recurrent_layers(sizes);
  const TensorSpecs attention =
      joined(joined(attention_tensors(sizes, /*gated=*/true), head_norm_tensors(sizes)),
             joined(attention_biases(sizes, TensorSpec::kOptional, /*gated=*/true),
                    indexer_tensors(own, sizes.width)));
  TensorSpecs specs = model_tensors(sizes, [&](int layer) {
    const bool has_ngrams = own.ngrams && own.ngrams->layer == layer;
    return joined(
        joined(joined(has_ngrams ? ngram_layer_tensors(own, sizes.width) : TensorSpecs(),
                      mixer_tensors(own, "hc_attn", "attn_hyper_connection", true)),
               recurrent[layer] != 0 ? delta_net_tensors(sizes) : attention),
        joined(mixer_tensors(own, "hc_ffn", "mlp_hyper_connection", true), gated_mixture_tensors(sizes)));
  });
  std::erase_if(specs, [](const TensorSpec& spec) { return spec.name == "output_norm.weight"; });
  if (own.ngrams) {
    specs.push_back({std::string(kTableName),
                     ngram_module(own.ngrams->layer) + "ngram_embedding.weight",
                     {own.ngrams->table_rows, own.ngrams->head_size},
                     TensorSpec::kSharded});
  }
  return joined(std::move(specs), mixer_tensors(own, "output_hc", "model.hyper_connection_mixer", false));
}

// A block's input is mixed from the streams, and its result goes back to them.
class StreamRecorder : private Recorder {
 public:
  explicit StreamRecorder(Recorder recorder)
      : Recorder(std::move(recorder)),
        own_(sizes),
        streams_(buffer("streams", own_.wide)),
        normed_(buffer("streams_normed", own_.wide)),
        wide_(buffer("streams_scratch", own_.wide)),
        gates_(buffer("mixer_gates", own_.rank + own_.streams)),
        zeros_(buffer("zeros", std::max(own_.rank, own_.streams))) {}

  Program record() && {
    program.ropes.push_back(make_rope(*this, sizes.rope));
    if (own_.ngrams) embed_ngrams();  // First, since it runs on the CPU.
    other_input = buffer("mixed", sizes.width);
    record_embedding(*this);
    add(Clear{zeros_});
    add(Clear{streams_});
    add(AddToStreams{.in = residual(), .gates = zeros_, .scale = 2, .out = streams_});  // Copies.
    for (current_layer = 0; current_layer < sizes.layers; ++current_layer) record_layer();
    mix("output_hc");

    const BufferId selected = program.add_buffer("selected", sizes.width, Buffer::Rows::kOutputs);
    const BufferId logits = program.add_buffer("logits", sizes.vocabulary, Buffer::Rows::kOutputs);
    const Weight table = weights.find("output.weight").value_or(weights.get(kEmbeddingName));
    add(SelectOutputs{.in = input(), .out = selected});
    add(Project{.in = selected, .segments = {{table}}, .out = logits});
    add(Sample{.logits = logits, .choices = sizes.vocabulary});
    return std::move(program);
  }

 private:
  int add_ring(int width) {
    program.state_layers.push_back({.row_width = width});
    return static_cast<int>(program.state_layers.size()) - 1;
  }

  void norm_streams(BufferId in, const Weight& weight, BufferId out, float scale = 1) {
    add(NormRows{
        .in = in, .norm = {weight, sizes.norm_epsilon}, .out = out, .scale = scale, .group = sizes.width});
  }

  // The model divides both products by the number of streams, and takes their mean. Scaling the norm does all
  // three.
  void mix(const std::string& name) {
    norm_streams(streams_, weights.get(name + "_norm.weight"), normed_,
                 1.0F / static_cast<float>(own_.streams));
    const auto inject = weights.find(name + "_inject.weight");
    Project down{.in = normed_,
                 .segments = {{weights.get(name + "_down.weight")}},
                 .out = inject ? gates_ : buffer("last_mixer_gates", own_.rank)};
    if (inject) down.segments.push_back({*inject});
    add(down);
    const BufferId hidden = buffer("mixer_hidden", own_.rank);
    add(GateRows{
        .gates = down.out, .ups = zeros_, .gating = {.up_offset = 1}, .out = hidden});  // SiLU alone.
    add(Project{.in = hidden, .segments = {{weights.get(name + "_up.weight")}}, .out = wide_});
    add(MixStreams{.in = normed_, .gates = wide_, .out = input()});
  }

  void inject(BufferId branch) {
    add(AddToStreams{.in = branch, .gates = gates_, .gate_column = own_.rank, .scale = 2, .out = streams_});
  }

  void record_layer() {
    if (own_.ngrams && own_.ngrams->layer == current_layer) add_ngrams();
    mix(layer_prefix(current_layer) + "hc_attn");
    inject(find("ssm_a") ? add_branch(record_delta_net(*this, /*sigmoid_gates=*/true), "ssm_out")
                         : add_branch(attend(), "attn_output"));
    mix(layer_prefix(current_layer) + "hc_ffn");
    add(Clear{residual()});
    record_experts(*this, std::nullopt);
    inject(residual());
  }

  BufferId attend() {
    const BufferId attended = record_attention(*this, {.gated = true});
    const int tokens = own_.block_tokens[current_layer], size = own_.index_size;
    if (tokens == 0) return attended;
    // The indexer goes before the last op.
    auto attention = std::get<Attention>(std::move(program.ops.back().kind));
    program.ops.pop_back();
    program.cache_layers[attention.cache_layer].block_tokens = tokens;
    program.cache_layers[attention.cache_layer].block_key_size = size;
    attention.blocks = buffer("picked_blocks", own_.budget / tokens);

    const BufferId heads = buffer("index_heads", (1 + own_.index_heads) * size),
                   means = buffer("index_means", size);
    const Weight shares = weights.derive(
        {matrix("indexer.k_proj").name + ".mean", WeightType::kF32, size, tokens}, [&](std::byte* out) {
          std::fill_n(reinterpret_cast<float*>(out), size * tokens, 1.0F / static_cast<float>(tokens));
        });
    add(Project{
        .in = input(), .segments = {linear("indexer.k_proj"), linear("indexer.q_proj")}, .out = heads});
    add(Convolve{.in = heads, .state_layer = add_ring(size), .taps = shares, .out = means});
    add(PickBlocks{.queries = heads,
                   .query_column = size,
                   .heads = own_.index_heads,
                   .keys = means,
                   .cache_layer = attention.cache_layer,
                   .query_norm = *norm("indexer.q_norm"),
                   .key_norm = *norm("indexer.k_norm"),
                   .out = *attention.blocks});
    add(std::move(attention));
    return attended;
  }

  BufferId ngram_rows() { return buffer("ngrams", own_.ngrams->width()); }

  void embed_ngrams() {
    EmbedNgrams op = own_.ngrams->op;
    op.table = weights.get(kTableName);
    op.state_layer = add_ring(1);
    op.out = ngram_rows();
    add(std::move(op));
  }

  // Each stream takes as much of the n-grams' value as it agrees with their key, and a convolution of that.
  void add_ngrams() {
    const BufferId keys = buffer("ngram_keys", own_.wide), scores = buffer("ngram_scores", own_.streams);
    add(Project{.in = ngram_rows(), .segments = {linear("ple_key")}, .out = wide_});
    norm_streams(wide_, matrix("ple_norm_key"), keys);
    norm_streams(streams_, matrix("ple_norm_query"), normed_);
    add(ScoreStreams{.keys = keys, .queries = normed_, .out = scores});
    const BufferId value = add_branch(ngram_rows(), "ple_value");
    add(Clear{wide_});
    for (const BufferId out : {wide_, streams_}) add(AddToStreams{.in = value, .gates = scores, .out = out});
    norm_streams(wide_, matrix("ple_norm_conv"), normed_);
    add(Convolve{.in = normed_,
                 .state_layer = add_ring(own_.wide),
                 .taps = matrix("ple_conv1d"),
                 .spacing = own_.ngrams->spacing(),
                 .adds_silu = true,
                 .out = streams_});
  }

  const OwnSizes own_;
  const BufferId streams_;
  const BufferId normed_;
  const BufferId wide_;
  const BufferId gates_;  // A mixer's hidden values, then its weight for each stream.
  const BufferId zeros_;
};

Program record(const Family& family, const Hyperparameters& sizes, Weights& weights) {
  return StreamRecorder({family, sizes, weights}).record();
}

void translate_ngrams(ConfigTranslator& config) {
  const std::vector<JsonValue> layers = config.get("ple_layer_ids").items();
  if (layers.empty()) return;
  if (layers.size() > 1) config.get("ple_layer_ids").reject("; GGUF can describe only one such layer");
  const int64_t layer = count_of(layers[0]) - 1, longest = config.count("ngram_size");
  if (longest < 2 || longest > kLongestRingReach)
    config.get("ngram_size").reject(fmt::format(", outside the range 2 to {}", kLongestRingReach));
  if (config.count("heads_per_ngram") > kMaxHeads)
    config.get("heads_per_ngram").reject(", which is too many");
  const int64_t heads = (longest - 1) * config.count("heads_per_ngram");
  const JsonValue eos = config.get("eos_token_id");
  config.set("ple.layers", MetadataValue::integers({layer}));
  config.set("ple.ngram_size", longest);
  config.set("ple.heads_per_ngram", config.count("heads_per_ngram"));
  config.set("ple.conv_kernel", config.count("ple_conv_kernel_size"));
  config.set("ple.eos_token_id", (eos.is_array() && !eos.items().empty() ? eos.items()[0] : eos).integer());
  config.set("embedding_length_per_layer_input",
             config.count("ple_embed_dim", config.count("hidden_size")) / heads);

  // The checkpoint has the hashes' constants. These come close enough for a plan, which can't read them.
  MetadataValue::Integers firsts, counts(heads, config.count("ngram_vocab_size_base"));
  for (int64_t head = 0; head < heads; ++head) firsts.push_back(head * counts[0]);
  const std::string module = ngram_module(layer);
  config.set_from_tensor("ple.layer_multipliers", module + "layer_multipliers",
                         MetadataValue::Integers(longest, 1));
  config.set_from_tensor("ple.head_offsets", module + "ngram_heads_offsets", std::move(firsts));
  config.set_from_tensor("ple.head_vocab_sizes", module + "ngram_heads_vocab_sizes", std::move(counts));
}

void translate(ConfigTranslator& config) {
  qwen35moe_family().translate(config);
  if (config.get("output_gate_type").string("") != "sigmoid")
    config.get("output_gate_type").reject("; GGUF has no key for it, so use a model where it is sigmoid");
  config.set("hyper_connection.count", config.count("hc_count"));
  config.set("hyper_connection.low_rank", config.count("hc_lowrank"));
  config.set("attention.indexer.head_count", config.count("indexer_n_heads"));
  config.set("attention.indexer.key_length", config.count("indexer_head_dim"));
  config.set("attention.indexer.top_k", config.count("indexer_budget"));
  MetadataValue::Integers ratios = config.layers_of_type("linear_attention");
  if (ratios.empty()) ratios = config.periodic_layers(config.count("full_attention_interval", 4));
  for (int64_t& entry : ratios) entry = entry != 0 ? 0 : config.count("indexer_compress_ratio");
  config.set("attention.compress_ratios", MetadataValue::integers(std::move(ratios)));
  translate_ngrams(config);
}

// Writers pad the table, and some join matrices that have the same input.
void mend_tensors(FileTensors& file, const Hyperparameters& sizes) {
  const TensorSpecs specs = tensors(sizes);
  const auto spec_of = [&](std::string_view name) {
    return std::ranges::find(specs, name, &TensorSpec::name);
  };
  if (const auto table = spec_of(kTableName); table != specs.end())
    file.keep_rows(table->name, table->shape[0]);
  for (int layer = 0; layer < sizes.layers; ++layer) {
    const auto split = [&](const char* whole, const char* first, const char* second) {
      const auto name = [&](const char* own) { return layer_prefix(layer) + own + ".weight"; };
      if (file.find(name(whole)) != nullptr && spec_of(name(second)) != specs.end())
        file.split(name(whole), {*spec_of(name(first)), *spec_of(name(second))});
    };
    split("hc_attn_down_inject", "hc_attn_down", "hc_attn_inject");
    split("hc_ffn_down_inject", "hc_ffn_down", "hc_ffn_inject");
    split("attn_qkv_gate", "attn_qkv", "attn_gate");
    split("ssm_beta_alpha", "ssm_beta", "ssm_alpha");
  }
}

}  // namespace

Family qwen4exp_family() {
  return {.architecture = "qwen4exp",
          .model_types = {{.name = "qwen4_exp_text", .config_defaults = kDefaults, .wrapper = "qwen4_exp"}},
          .pairing = Rope::Pairing::kHalves,
          .traits = Family::kExperts | Family::kNormalizedChoices | Family::kSharedExpert |
                    Family::kListedSizes | Family::kPartialRope | Family::kNormsFromZero,
          .tensors = tensors,
          .record = record,
          .translate = translate,
          .complete_keys = qwen35moe_family().complete_keys,
          .mend_tensors = mend_tensors};
}

}  // namespace ruddle
