#include "text/grammar/schema_reader.h"

#include <algorithm>

#include "base/percent_encoding.h"
#include "base/printable.h"
#include "text/grammar/schema_keywords.h"

namespace ruddle::grammar {
namespace {

using Type = Json::Type;

const Json* find_as(const Json& schema, std::string_view key, Type type) {
  const Json* value = schema.find(key);
  return value != nullptr && value->type == type ? value : nullptr;
}

}  // namespace

unsigned type_of(const Json& value) {
  switch (value.type) {
    case Type::kNull:
      return kNulls;
    case Type::kBoolean:
      return kBooleans;
    case Type::kNumber:
      return Decimal::parse(value.text).is_integer() ? kIntegers : kFractions;
    case Type::kString:
      return kStrings;
    default:
      return value.type == Type::kArray ? kArrays : kObjects;
  }
}

std::string identity_of(const Json& value) {
  if (value.type == Type::kNumber) {
    const Decimal number = Decimal::parse(value.text);
    return fmt::format("{}{}e{};", number.negative ? '-' : '+', number.digits, number.exponent);
  }
  std::string identity =
      fmt::format("{} {}:{}(", static_cast<int>(value.type), value.text.size(), value.text);
  for (const auto& [key, place] : value.places)
    identity += fmt::format("{}:{}{}", key.size(), key, identity_of(*value.children[place]));
  return identity + ')';
}

void Schemas::add(const Json* schema) {
  if (schema != nullptr && std::ranges::find(all, schema) == all.end()) all.push_back(schema);
}

Schemas Schemas::with_branch(const Json* branch) const {
  Schemas narrower = *this;
  narrower.add(branch);
  narrower.decided.push_back(branch->parent);
  return narrower;
}

bool Demands::generates_other_members() const {
  bool declares = false;
  for (const MemberRules& rules : member_rules) {
    if (rules.patterned != nullptr || (rules.rest != nullptr && !rules.rest->is(false))) return true;
    declares = declares || (rules.named != nullptr && !rules.named->children.empty());
  }
  // What a skipped keyword declares must remain possible.
  const auto may_declare = [](const Unenforced& each) {
    return each.keyword->key == "if" || each.keyword->key.starts_with("dependen") ||
           each.keyword->key == "patternProperties";
  };
  return !declares || member_count.least > names.size() || std::ranges::any_of(unenforced, may_declare);
}

SchemaReader::SchemaReader(const std::vector<std::unique_ptr<Json>>& document, SchemaMode mode,
                           Budget& budget, std::vector<std::string>& skipped)
    : root_(*document.front()), mode_(mode), budget_(budget), skipped_(skipped) {
  for (const std::unique_ptr<Json>& value : document) {
    if (value->type != Type::kString) continue;
    if (value->key == "$id") by_id_.emplace(value->text, value->parent);
    if (value->key == "$anchor") by_id_.emplace("#" + value->text, value->parent);
  }
}

void SchemaReader::give_up(const Json& keyword, std::string_view reason) {
  if (!given_up_.insert(&keyword).second) return;
  const std::string message =
      fmt::format("the JSON schema's '{}' at {} can't be enforced: {}", printable(keyword.key),
                  keyword.parent != nullptr ? keyword.parent->path() : "#", reason);
  if (is_strict()) fail("{}", message);
  budget_.spend(message.size());
  skipped_.push_back(message);
}

void SchemaReader::give_up_unenforced(const Demands& demands, unsigned types) {
  budget_.spend(demands.unenforced.size());
  for (const Demands::Unenforced& each : demands.unenforced) {
    if ((each.types & types) != 0) give_up(*each.keyword, each.reason);
  }
}

// Only within the document: nothing is ever fetched.
const Json* SchemaReader::resolve(const Json& reference) const {
  const std::string& text = reference.text;
  if (reference.type != Type::kString) return nullptr;
  if (const auto named = by_id_.find(text); named != by_id_.end()) return named->second;
  const size_t hash = text.find('#');
  if (hash == std::string::npos) return nullptr;
  const Json* base = reference.parent;
  if (hash > 0) {
    const auto named = by_id_.find(text.substr(0, hash));
    if (named == by_id_.end()) return nullptr;
    base = named->second;
  } else {
    for (; base != &root_; base = base->parent) {
      if (const Json* id = find_as(*base, "$id", Type::kString); id != nullptr && !id->text.starts_with('#'))
        break;
    }
  }
  return base->follow(percent_decoded(std::string_view(text).substr(hash + 1)));
}

// The schema and all that it includes through $ref and allOf.
void SchemaReader::gather(const Json& schema, std::vector<const Json*>& gathered, int depth) {
  budget_.spend(1 + gathered.size() / 16);
  if (std::ranges::find(gathered, &schema) != gathered.end()) return;
  if (depth > kMostNesting)
    throw TooLarge(
        fmt::format("the JSON schema chains $ref and allOf deeper than the limit of {}", kMostNesting));
  if (schema.type != Type::kObject && schema.type != Type::kBoolean)
    return give_up(schema, "it must be a schema: an object, true or false");
  gathered.push_back(&schema);
  if (const Json* reference = schema.find("$ref")) {
    budget_.spend(reference->text.size() / 4);
    if (const Json* target = resolve(*reference)) {
      gather(*target, gathered, depth + 1);
    } else {
      give_up(*reference, fmt::format("'{}' is not in this schema", printable(reference->text)));
    }
  }
  if (const Json* parts = schema.find("allOf")) {
    if (parts->type != Type::kArray) return give_up(*parts, "it must be a list of schemas");
    for (const Json* part : parts->children) gather(*part, gathered, depth + 1);
  }
}

void SchemaReader::read_member_rules(const Json& schema, Demands& demands) {
  Demands::MemberRules rules = {find_as(schema, "properties", Type::kObject),
                                find_as(schema, "patternProperties", Type::kObject),
                                schema.find("additionalProperties")};
  if (rules.named == nullptr && rules.patterned == nullptr && rules.rest == nullptr) return;
  if (rules.named != nullptr) {
    budget_.spend(4 * rules.named->children.size());
    for (const Json* property : rules.named->children) {
      if (demands.named.insert(property->key).second) demands.names.push_back(property->key);
    }
  }
  try {
    for (const Json* patterned :
         rules.patterned != nullptr ? rules.patterned->children : std::vector<const Json*>()) {
      budget_.spend(1);
      if (!key_automata_.contains(patterned))
        key_automata_.emplace(patterned, CharAutomaton(parse_pattern(patterned->key, budget_), budget_));
    }
  } catch (const Unsupported& reason) {
    demands.unenforced.push_back({rules.patterned, kObjects, reason.what()});
    rules.patterned = rules.rest = nullptr;
  }
  demands.member_rules.push_back(rules);
}

const Demands& SchemaReader::demands(const Schemas& schemas) {
  budget_.spend(4 + schemas.all.size());
  if (const auto known = demands_.find(schemas); known != demands_.end()) return known->second;
  budget_.spend(sizeof(Demands) / 16);
  std::vector<const Json*> gathered;
  for (const Json* schema : schemas.all) gather(*schema, gathered, 0);

  Demands demands;
  // First, since `required` only adds the names that have no place yet.
  for (const Json* schema : gathered) read_member_rules(*schema, demands);
  for (const Json* schema : gathered) {
    if (schema->is(false)) demands.types = 0;
    budget_.spend(2 * schema->children.size());
    for (const Json* keyword : schema->children) {
      budget_.spend(keyword->type == Type::kNumber ? keyword->text.size() / 8 : keyword->children.size());
      read_keyword(*keyword, demands, budget_);
    }
    // A validator of JSON Schema knows no such keyword, and would refuse the null.
    if (const Json* nullable = schema->find("nullable"))
      demands.nullable = !is_strict() && nullable->is(true);
  }
  budget_.spend(demands.choices.size() * schemas.decided.size() / 16);
  std::erase_if(demands.choices,
                [&](const Json* choice) { return std::ranges::count(schemas.decided, choice) > 0; });
  return demands_.emplace(schemas, std::move(demands)).first->second;
}

Schemas SchemaReader::item_schemas(const Demands& array, size_t index) {
  Schemas schemas;
  for (const auto& [prefix, rest] : array.item_rules) {
    budget_.spend(1 + schemas.all.size() / 16);
    schemas.add(prefix != nullptr && index < prefix->children.size() ? prefix->children[index] : rest);
  }
  return schemas;
}

Schemas SchemaReader::member_schemas(const Demands& object, std::string_view name) {
  Schemas schemas;
  for (const Demands::MemberRules& rules : object.member_rules) {
    budget_.spend(1 + schemas.all.size() / 16);
    const Json* own = rules.named != nullptr ? rules.named->find(name) : nullptr;
    schemas.add(own);
    for (size_t i = 0; rules.patterned != nullptr && i < rules.patterned->children.size(); ++i) {
      budget_.spend(1 + name.size() / 2 + schemas.all.size() / 16);
      const Json* patterned = rules.patterned->children[i];
      if (key_automaton(patterned).accepts(name)) schemas.add(own = patterned);
    }
    if (own == nullptr) schemas.add(rules.rest);
  }
  return schemas;
}

const CharAutomaton& SchemaReader::text_automaton(const Demands& string) {
  if (const auto known = text_automata_.find(&string); known != text_automata_.end()) return known->second;
  CharAutomaton automaton;
  for (const Demands::Pattern& pattern : string.patterns) {
    try {
      automaton.restrict_to(CharAutomaton(pattern.conditions, budget_), false, budget_);
    } catch (const Unsupported& reason) {
      give_up(*pattern.keyword, reason.what());
    }
  }
  return text_automata_[&string] = std::move(automaton);
}

}  // namespace ruddle::grammar
