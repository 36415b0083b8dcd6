#include "placement/rules/module_tree.h"

#include <algorithm>
#include <map>
#include <utility>

#include "base/ascii.h"
#include "base/strings.h"
#include "models/family.h"
#include "placement/source_tensor.h"

namespace ruddle {
namespace {

using enum Module::Kind;

constexpr std::string_view kOutputName = "output.weight";

Module::Kind kind_of_child(const Module& parent, std::string_view part) {
  static const std::map<std::string_view, Module::Kind> kByName = {{"model", kDecoder},
                                                                   {"embed_tokens", kEmbedding},
                                                                   {"layers", kLayerList},
                                                                   {"self_attn", kAttention},
                                                                   {"linear_attn", kDeltaNet},
                                                                   {"rotary_emb", kRope},
                                                                   {"mlp", kFeedForward},
                                                                   {"shared_expert", kFeedForward},
                                                                   {"shared_experts", kFeedForward},
                                                                   {"act_fn", kActivation},
                                                                   {"gate", kRouter},
                                                                   {"router", kRouter},
                                                                   {"experts", kExpertList}};
  if (parent.kind == kLayerList) return kLayer;
  if (parent.kind == kExpertList) return kExpert;
  if (const auto found = kByName.find(part); found != kByName.end()) return found->second;
  return part.ends_with("norm") ? kNorm : kLinear;
}

// Adds the child if it is new.
Module& child_of(Module& parent, std::string_view part) {
  std::string name = parent.name.empty() ? std::string(part) : fmt::format("{}.{}", parent.name, part);
  // From the end, since tensors come layer by layer.
  const auto found = std::ranges::find(parent.children.rbegin(), parent.children.rend(), name, &Module::name);
  if (found != parent.children.rend()) return *found;
  const Module::Kind kind = kind_of_child(parent, part);
  // Gemma 4 has its experts directly in the layer.
  if (kind == kExpertList && parent.kind != kLayer) parent.kind = kMixture;
  const int layer = kind == kLayer ? number_after("", part).value() : parent.layer;
  return parent.children.emplace_back(Module{.name = std::move(name), .kind = kind, .layer = layer});
}

// The module that holds a checkpoint's tensor, such as "model.norm.weight".
Module& owner_of(Module& root, std::string_view tensor) {
  Module* module = &root;
  for (size_t dot = tensor.find('.'); dot != std::string_view::npos; dot = tensor.find('.')) {
    module = &child_of(*module, tensor.substr(0, dot));
    tensor.remove_prefix(dot + 1);
  }
  return *module;
}

// Turns the one expert that stands for all into `count` of them.
void number_experts(Module& list, int count) {
  const Module pattern = std::move(list.children.front());
  list.children.assign(count, pattern);
  for (int number = 0; number < count; ++number) {
    Module& expert = list.children[number];
    expert.name = fmt::format("{}.{}", list.name, number);
    for (Module& child : expert.children) child.name.replace(0, pattern.name.size(), expert.name);
  }
}

// Adds what tensors' names don't show.
void complete(Module& module, int experts) {
  // transformers has moved rope from each layer's attention to the decoder. Rules are written for both.
  if (module.kind == kAttention || module.kind == kDecoder) child_of(module, "rotary_emb");
  if (module.kind == kFeedForward || module.kind == kExpert) child_of(module, "act_fn");
  for (Module& child : module.children) complete(child, experts);
  if (module.kind == kExpertList) number_experts(module, experts);
}

// transformers starts the classes of model_type "qwen3_moe" with "Qwen3Moe", and of "qwen3_5" with "Qwen3_5".
std::string class_prefix(std::string_view model_type) {
  std::string prefix;
  for (size_t i = 0; i < model_type.size(); ++i) {
    if (model_type[i] == '_' && model_type.find_first_of("0123456789", i) != i + 1) continue;
    const std::string_view letter = model_type.substr(i, 1);
    prefix += i == 0 || model_type[i - 1] == '_' ? ascii_uppercase(letter) : std::string(letter);
  }
  return prefix;
}

struct ClassName {
  std::string_view name;
  Module::Kind kind;
};

constexpr ClassName kTorchClasses[] = {{"Embedding", kEmbedding},  {"Linear", kLinear},
                                       {"ModuleList", kLayerList}, {"ModuleList", kExpertList},
                                       {"SiLU", kActivation},      {"SiLUActivation", kActivation}};

// What follows a family's prefix, in ktransformers and in the versions of transformers.
constexpr ClassName kClassEndings[] = {{"ForCausalLM", kRoot},
                                       {"Model", kDecoder},
                                       {"DecoderLayer", kLayer},
                                       {"Attention", kAttention},
                                       {"SdpaAttention", kAttention},
                                       {"FlashAttention2", kAttention},
                                       {"GatedDeltaNet", kDeltaNet},
                                       {"RotaryEmbedding", kRope},
                                       {"YarnRotaryEmbedding", kRope},
                                       {"LinearScalingRotaryEmbedding", kRope},
                                       {"DynamicNTKScalingRotaryEmbedding", kRope},
                                       {"RMSNorm", kNorm},
                                       {"MLP", kFeedForward},
                                       {"MLP", kExpert},
                                       {"BlockSparseTop2MLP", kExpert},
                                       {"MoE", kMixture},
                                       {"Moe", kMixture},
                                       {"SparseMoeBlock", kMixture},
                                       {"MoEGate", kRouter},
                                       {"TopkRouter", kRouter},
                                       {"TopKRouter", kRouter},
                                       {"Experts", kExpertList},
                                       {"NaiveMoe", kExpertList}};

}  // namespace

Module module_tree(const Model& model) {
  std::map<std::string_view, std::vector<const Weight*>> weights_by_source;
  for (const Weight* weight : model.program().weights())
    weights_by_source[source_tensor_name(*weight)].push_back(weight);
  if (!weights_by_source.contains(kOutputName))
    std::swap(weights_by_source[kOutputName], weights_by_source[kEmbeddingName]);

  Module root;
  int experts = 0;
  for (const TensorSpec& spec : model.tensor_specs()) {
    if (spec.checkpoint_name.empty()) continue;
    if (spec.checkpoint_name.find(kExpertNumber) != std::string::npos) experts = spec.shape.front();
    Module& owner = owner_of(root, spec.checkpoint_name);
    if (const auto found = weights_by_source.find(spec.name); found != weights_by_source.end())
      owner.weights.insert(owner.weights.end(), found->second.begin(), found->second.end());
  }
  complete(root, experts);
  return root;
}

Module::Kinds kinds_of_class(std::string_view class_path, const Model& model) {
  const std::string_view name = class_path.substr(class_path.rfind('.') + 1);
  const Family& family = family_of_architecture(model.info().architecture);
  Module::Kinds kinds;
  if (name == "Module") return kinds.set();
  for (const auto& [torch_name, kind] : kTorchClasses) {
    if (name == torch_name) kinds.set(kind);
  }
  for (const ModelType& type : family.model_types) {
    // A text model that is part of a larger one has classes under either name.
    for (const std::string& prefix : {class_prefix(type.name), class_prefix(type.wrapper)}) {
      for (const auto& [ending, kind] : kClassEndings) {
        if (!prefix.empty() && name.starts_with(prefix) && name.substr(prefix.size()) == ending)
          kinds.set(kind);
      }
    }
  }
  // DeepSeek's router has a class of its own, so rules for Linear pass it by.
  if (name == (family.architecture == "deepseek2" ? "MoEGate" : "Linear")) kinds.set(kRouter);
  // ktransformers builds Qwen3's mixtures with Qwen2's rope.
  if (family.architecture == "qwen3moe" && name == "Qwen2MoeRotaryEmbedding") kinds.set(kRope);
  return kinds;
}

}  // namespace ruddle
