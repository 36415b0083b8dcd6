// Phi-3, Phi-3.5 and Phi-4: Llama's layout with joined matrices, and LongRoPE.
#include <cmath>

#include "models/config_translator.h"
#include "models/decoder.h"

namespace ruddle {
namespace {

constexpr std::string_view kDefaults = R"({"max_position_embeddings": 4096, "rms_norm_eps": 1e-5,
    "use_sliding_window": true})";
// A divisor for each pair: one set for contexts up to the original, and one for longer ones.
constexpr const char* kShortDivisors = "rope_factors_short.weight";
constexpr const char* kLongDivisors = "rope_factors_long.weight";
constexpr std::string_view kOriginalContextKey = "rope.scaling.original_context_length";

TensorSpecs tensors(const Hyperparameters& sizes) {
  const int width = sizes.width, hidden = sizes.feed_forward_width;
  const TensorSpecs each = joined(
      pre_norm_tensors(sizes),
      {{"attn_qkv.weight", "self_attn.qkv_proj.weight", {sizes.query_width() + 2 * sizes.kv_width(), width}},
       {"attn_output.weight", "self_attn.o_proj.weight", {width, sizes.query_width()}},
       {"ffn_up.weight", "mlp.gate_up_proj.weight", {2 * hidden, width}},
       {"ffn_down.weight", "mlp.down_proj.weight", {width, hidden}}});
  return joined(model_tensors(sizes, [&](int /*layer*/) -> const TensorSpecs& { return each; }),
                {{kShortDivisors, "", {sizes.rope.channels / 2}, TensorSpec::kOptional},
                 {kLongDivisors, "", {sizes.rope.channels / 2}, TensorSpec::kOptional}});
}

Program record(const Family& family, const Hyperparameters& sizes, Weights& weights) {
  Recorder recorder{family, sizes, weights};
  Rope& rope = recorder.program.ropes.emplace_back(make_rope(recorder, sizes.rope, kShortDivisors));
  if (weights.find(kLongDivisors)) {
    rope.long_frequencies = make_rope(recorder, sizes.rope, kLongDivisors).frequencies;
    rope.short_context = sizes.keys.integer(kOriginalContextKey, 1, kMaxTrainedContext);
  }
  record_embedding(recorder);
  return record_layers(recorder, [&] {
    recorder.add_to_residual(record_attention(recorder), "attn_output");
    const Weight& both = recorder.matrix("ffn_up");
    GatedProject op{.in = recorder.residual(),
                    .norm = recorder.norm("ffn_norm"),
                    .gate = both.part(0, 2),
                    .up = both.part(1, 2),
                    .out = recorder.buffer("hidden", sizes.feed_forward_width)};
    op.gate.name = both.name + ".gate";
    op.up.name = both.name + ".up";
    recorder.add(op);
    recorder.add_to_residual(op.out, "ffn_down");
  });
}

void translate(ConfigTranslator& config) {
  config.add_layers();
  const JsonValue rope = config.rope(), type = rope[rope["rope_type"] ? "rope_type" : "type"];
  config.add_plain_rope(rope);
  const std::string name = type.string("default");
  if (name == "default") return;
  // The first configs had two other names for it.
  if (name != "longrope" && name != "su" && name != "yarn")
    type.reject("; the rope scaling of phi3 is longrope");

  const int64_t original = config.original_context(rope);
  const auto span = static_cast<double>(original);
  const double factor = positive_of(rope["factor"], config.get("max_position_embeddings").real() / span);
  const double usual = factor > 1 && original > 1 ? std::sqrt(1 + std::log(factor) / std::log(span)) : 1;
  config.set(kOriginalContextKey, original);
  config.set("rope.scaling.attn_factor", positive_of(rope["attention_factor"], usual));
  const int64_t pairs = *config.metadata.integer("phi3.rope.dimension_count") / 2;
  for (const auto& [tensor, key] :
       {std::pair(kShortDivisors, "short_factor"), std::pair(kLongDivisors, "long_factor")}) {
    if (std::ssize(rope[key].items()) != pairs)
      rope[key].reject(", but needs a number for each of the " + std::to_string(pairs) +
                       " pairs; fix the file");
    for (const JsonValue& divisor : rope[key].items())
      config.computed_tensors[tensor].push_back(static_cast<float>(positive_of(divisor)));
  }
}

// The tensors alone define LongRoPE.
void complete_keys(Keys& keys) {
  if (keys.text("rope.scaling.type", "") == "longrope")
    keys.set("rope.scaling.type", MetadataValue::string("none"));
}

}  // namespace

Family phi3_family() {
  return {.architecture = "phi3",
          .model_types = {{"phi3", kDefaults, ModelType::Sliding::kAll}},
          .pairing = Rope::Pairing::kHalves,
          .traits = Family::kPartialRope,
          .tensors = tensors,
          .record = record,
          .translate = translate,
          .complete_keys = complete_keys};
}

}  // namespace ruddle
