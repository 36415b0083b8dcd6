#include "placement/rules/rule_file.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/printable.h"
#include "placement/rules/module_tree.h"
#include "placement/rules/rule_reader.h"

namespace ruddle {
namespace {

// A rule as it applies to one model.
struct BoundRule {
  Rule rule;
  Module::Kinds kinds;
  bool used = false;                // It was some module's first match.
  const Module* idle_on = nullptr;  // A module that it gave a device, though none of its weights got one.

  bool matches(const Module& module) const {
    return kinds[module.kind] && (!rule.name || rule.name->found_in(module.name));
  }
  bool matches_within(const Module& module) const {
    return matches(module) ||
           std::ranges::any_of(module.children, [&](const Module& child) { return matches_within(child); });
  }
};

bool has_weights_inside(const Module& module) {
  return std::ranges::any_of(module.children, [](const Module& child) {
    return !child.weights.empty() || has_weights_inside(child);
  });
}

// What a module takes from those around it.
struct Inherited {
  const Place* place = nullptr;
  bool closed = false;  // Rules no longer apply.
};

class RulePlacer {
 public:
  RulePlacer(std::vector<Rule> rules, const Model& model) : model_(model), root_(module_tree(model)) {
    for (Rule& rule : rules) {
      const Module::Kinds kinds =
          rule.class_path ? kinds_of_class(*rule.class_path, model) : Module::Kinds().set();
      rules_.push_back({std::move(rule), kinds});
    }
  }

  HandPlacement place() && {
    visit(root_, {});
    if (decoder_rule_ != nullptr) apply_transfers(decoder_rule_->transfers);
    for (const BoundRule& bound : rules_) warn_if_ineffective(bound);
    return std::move(placement_);
  }

 private:
  BoundRule* first_match(const Module& module) {
    const auto found =
        std::ranges::find_if(rules_, [&](const BoundRule& rule) { return rule.matches(module); });
    if (found == rules_.end()) return nullptr;
    found->used = true;
    return &*found;
  }

  void visit(const Module& module, Inherited inherited) {
    BoundRule* bound = inherited.closed ? nullptr : first_match(module);
    const Rule* rule = bound != nullptr ? &bound->rule : nullptr;
    const bool places = rule != nullptr && rule->place;
    const Place* place = places ? &*rule->place : inherited.place;

    const size_t placed_before = placings_;
    for (const Weight* weight : module.weights) place_weight(*weight, module, place);
    // ktransformers keeps a layer's cache with its attention, which is visited after the layer and so wins.
    const bool places_layer = module.kind == Module::kLayer || module.kind == Module::kAttention ||
                              module.kind == Module::kDeltaNet;
    if (places_layer && place != nullptr) placement_.layers[module.layer] = *place;
    if (place != nullptr && (places_layer || !module.weights.empty())) ++placings_;
    if (module.kind == Module::kDecoder) decoder_rule_ = rule;
    if (module.kind == Module::kEmbedding && module.weights.empty() && places) {
      log_info("{}: this model's embedding table is its output matrix too, so it goes with lm_head",
               rule->origin);
    }

    // An operator for the experts loads all their weights itself, whatever later rules say of each.
    const bool owns_experts = module.kind == Module::kExpertList && places && rule->has_operator;
    if (owns_experts || (rule != nullptr && !rule->recursive)) inherited = {place, true};
    // Elsewhere in ktransformers a module's device says nothing of its children's.
    if (module.kind == Module::kExpertList || module.kind == Module::kExpert) inherited.place = place;
    for (const Module& child : module.children) visit(child, inherited);

    const bool is_idle = places && rule->transfers.empty() && placings_ == placed_before;
    if (is_idle && has_weights_inside(module) && bound->idle_on == nullptr) bound->idle_on = &module;
  }

  void place_weight(const Weight& weight, const Module& module, const Place* place) {
    const auto [first, is_new] = first_owners_.try_emplace(&weight, Owner{&module, place});
    if (is_new) {
      if (place != nullptr) placement_.tensors[weight.name] = *place;
      return;
    }
    const Owner& other = first->second;
    const auto device = [](const Place* of) {
      return of != nullptr ? std::string_view(of->device) : "no device";
    };
    if (device(place) == device(other.place)) return;
    fail("{}: {} gets {} but {} gets {}; a layer's experts are one tensor, so give them all one device",
         (place != nullptr ? place : other.place)->origin, module.name, device(place), other.module->name,
         device(other.place));
  }

  // For the layers that no rule placed. Those before the first transfer stay where the first layer is.
  void apply_transfers(const std::map<int, Place>& transfers) {
    if (transfers.empty()) return;
    const auto first_layer = placement_.layers.find(0);
    const Place start{first_layer != placement_.layers.end() ? first_layer->second.device : "gpu:0",
                      transfers.begin()->second.origin};
    const int layers = model_.info().layers;
    for (int layer = 0; layer < layers; ++layer) {
      const auto next = transfers.upper_bound(layer);
      placement_.layers.try_emplace(layer, next == transfers.begin() ? start : std::prev(next)->second);
    }
    for (const auto& [layer, place] : transfers) {
      if (layer < layers) continue;
      log_warning("{}: transfer_map names layer {}, but this model's last is {}; use a lower one",
                  place.origin, layer, layers - 1);
    }
  }

  // A rule that earlier ones hide is left in peace: files that serve several models have such rules.
  void warn_if_ineffective(const BoundRule& bound) const {
    const Rule& rule = bound.rule;
    if (!bound.used && !bound.matches_within(root_)) {
      std::string wanted;
      if (rule.name) wanted += fmt::format(" named \"{}\"", printable(rule.name->source()));
      if (rule.class_path) wanted += fmt::format(" of class {}", printable(*rule.class_path));
      log_warning("{}: the rule matches nothing, as this {} model has no module{}; correct or remove it",
                  rule.origin, model_.info().architecture, wanted);
    } else if (!rule.transfers.empty() && &rule != decoder_rule_) {
      log_warning("{}: its transfer_map has no effect; put that in the first rule that matches \"^model$\"",
                  rule.origin);
    } else if (bound.idle_on != nullptr) {
      log_warning("{}: the rule matches {} but no weights inside it; add \"recursive: False\" to place them",
                  rule.origin, bound.idle_on->name);
    }
  }

  struct Owner {
    const Module* module;
    const Place* place;
  };

  const Model& model_;
  const Module root_;
  std::vector<BoundRule> rules_;
  const Rule* decoder_rule_ = nullptr;
  std::map<const Weight*, Owner> first_owners_;
  size_t placings_ = 0;  // Modules whose device has had an effect.
  HandPlacement placement_;
};

}  // namespace

HandPlacement place_by_rules(const Path& file, const Model& model) {
  return RulePlacer(read_rules(file), model).place();
}

}  // namespace ruddle
