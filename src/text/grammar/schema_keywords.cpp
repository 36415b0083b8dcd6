#include "text/grammar/schema_keywords.h"

#include <algorithm>

#include "base/printable.h"
#include "text/grammar/string_formats.h"

namespace ruddle::grammar {
namespace {

using Type = Json::Type;

void require(bool holds, std::string_view what) {
  if (!holds) throw Unsupported(fmt::format("it must be {}", what));
}

bool is_schema(const Json& value) { return value.type == Type::kObject || value.type == Type::kBoolean; }
bool allows_all(const Json& schema) {
  return schema.is(true) || (schema.type == Type::kObject && schema.children.empty());
}

Decimal number(const Json& keyword) {
  require(keyword.type == Type::kNumber, "a number");
  return Decimal::parse(keyword.text);
}

// No reply comes near a count that doesn't fit.
uint32_t count(const Json& keyword) {
  const Decimal value = number(keyword);
  require(!value.negative && value.is_integer(), "a whole number, 0 or more");
  uint32_t result = 0;
  for (int power = 8; power >= 0; --power) result = result * 10 + value.digit(power);
  return value.top() > 8 ? kUnbounded - 1 : result;
}

template <Counts Demands::* counts>
void read_least(const Json& keyword, Demands& demands, Budget&) {
  if (count(keyword) <= (demands.*counts).least) return;
  (demands.*counts).least = count(keyword);
  if (counts == &Demands::member_count) demands.least_members = &keyword;
}

template <Counts Demands::* counts>
void read_most(const Json& keyword, Demands& demands, Budget&) {
  (demands.*counts).most = std::min((demands.*counts).most, count(keyword));
}

void read_type(const Json& keyword, Demands& demands, Budget&) {
  static const std::map<std::string_view, unsigned> kTypes = {
      {"null", kNulls},     {"boolean", kBooleans}, {"integer", kIntegers}, {"number", kNumbers},
      {"string", kStrings}, {"array", kArrays},     {"object", kObjects}};
  unsigned types = 0;
  for (const Json* name : keyword.type == Type::kArray ? keyword.children : std::vector{&keyword}) {
    require(name->type == Type::kString && kTypes.contains(name->text),
            "null, boolean, integer, number, string, array or object, in quotes, or a list of them");
    types |= kTypes.at(name->text);
  }
  demands.types &= types;
}

void read_constants(const Json& keyword, Demands& demands, Budget& budget) {
  require(keyword.key == "const" || keyword.type == Type::kArray, "a list");
  std::vector<const Json*> constants;
  std::set<std::string> identities;
  for (const Json* value : keyword.key == "enum" ? keyword.children : std::vector{&keyword}) {
    const std::string identity = identity_of(*value);
    budget.spend(8 + identity.size() / 4);
    if (demands.has_constants && !demands.constant_identities.contains(identity)) continue;
    if (identities.insert(identity).second) constants.push_back(value);
  }
  demands.has_constants = true;
  demands.constants = std::move(constants);
  demands.constant_identities = std::move(identities);
}

void read_choice(const Json& keyword, Demands& demands, Budget&) {
  require(keyword.type == Type::kArray && !keyword.children.empty(), "a list of schemas");
  demands.choices.push_back(&keyword);
}

void read_bound(const Json& keyword, Demands& demands, Budget&) {
  const bool is_low = keyword.key.ends_with("inimum"), is_exclusive = keyword.key.starts_with("exclusive");
  if (is_exclusive && keyword.type == Type::kBoolean) return;  // Draft 4's form, read with its bound.
  const Json* flag = keyword.parent->find(is_low ? "exclusiveMinimum" : "exclusiveMaximum");
  const NumberRange::Bound bound = {number(keyword), is_exclusive || (flag != nullptr && flag->is(true))};
  is_low ? demands.range.raise_low(bound) : demands.range.lower_high(bound);
}

void read_multiple(const Json& keyword, Demands& demands, Budget&) {
  const Decimal step = number(keyword);
  require(step > Decimal{}, "above 0");
  if (step.digits.size() > 4 || std::stoul(step.digits) > kMostMultipleDigits) {
    throw Unsupported(fmt::format("its significant digits are above the limit of {}", kMostMultipleDigits));
  }
  if (demands.range.step && *demands.range.step != step)
    throw Unsupported("the value has another multipleOf");
  demands.range.step = step;
}

void read_pattern(const Json& keyword, Demands& demands, Budget& budget) {
  require(keyword.type == Type::kString, "a string");
  demands.patterns.push_back({&keyword, parse_pattern(keyword.text, budget)});
}

void read_format(const Json& keyword, Demands& demands, Budget& budget) {
  require(keyword.type == Type::kString, "a string");
  const std::optional<StringFormat> format = find_string_format(keyword.text);
  if (!format) throw Unsupported(fmt::format("'{}' is not a known format", printable(keyword.text)));
  if (!format->pattern.empty())
    demands.patterns.push_back({&keyword, parse_pattern(format->pattern, budget)});
  demands.length.most = std::min(demands.length.most, format->most_chars);
}

// Before 2020, a list in `items` was the prefix and `additionalItems` the rest.
void read_items(const Json& keyword, Demands& demands, Budget&) {
  const Json& schema = *keyword.parent;
  const Json* prefix = schema.find("prefixItems");
  if (keyword.type == Type::kArray) {
    const Json* rest = schema.find(&keyword == prefix ? "items" : "additionalItems");
    demands.item_rules.push_back({&keyword, rest != nullptr && rest->type != Type::kArray ? rest : nullptr});
    return;
  }
  require(&keyword != prefix, "a list of schemas");
  if (prefix == nullptr || prefix->type != Type::kArray) demands.item_rules.push_back({nullptr, &keyword});
}

void read_unique(const Json& keyword, Demands&, Budget&) {
  const Json* most = keyword.parent->find("maxItems");
  if (!keyword.is(false) && (most == nullptr || count(*most) > 1))
    throw Unsupported("a grammar can't compare items");
}

void read_required(const Json& keyword, Demands& demands, Budget& budget) {
  require(
      keyword.type == Type::kArray &&
          std::ranges::all_of(keyword.children, [](const Json* name) { return name->type == Type::kString; }),
      "a list of strings");
  budget.spend(4 * keyword.children.size());
  for (const Json* name : keyword.children) {
    demands.required.insert(name->text);
    if (demands.named.insert(name->text).second) demands.names.push_back(name->text);
  }
}

// The reader takes these from the schema as a whole.
void check_map_of_schemas(const Json& keyword, Demands&, Budget&) {
  require(keyword.type == Type::kObject, "an object");
}
void check_schema(const Json& keyword, Demands&, Budget&) { require(is_schema(keyword), "a schema"); }

void read_key_schema(const Json& keyword, Demands& demands, Budget&) { demands.key_schemas.add(&keyword); }

void read_not(const Json& keyword, Demands& demands, Budget&) {
  if (allows_all(keyword)) {
    demands.types = 0;
  } else if (!keyword.is(false)) {
    throw Unsupported("a grammar can't express it");
  }
}

void read_condition(const Json& keyword, Demands&, Budget&) {
  if (keyword.parent->find("then") != nullptr || keyword.parent->find("else") != nullptr)
    throw Unsupported("a grammar can't express it; use anyOf");
}

void refuse(const Json&, Demands&, Budget&) { throw Unsupported("a grammar can't express it"); }

void refuse_unless_empty(const Json& keyword, Demands& demands, Budget& budget) {
  if (!allows_all(keyword)) refuse(keyword, demands, budget);
}

struct Keyword {
  unsigned types;
  void (*read)(const Json& keyword, Demands& demands, Budget& budget);
};

const std::map<std::string_view, Keyword> kKeywords = {
    {"type", {kAllTypes, read_type}},
    {"enum", {kAllTypes, read_constants}},
    {"const", {kAllTypes, read_constants}},
    {"anyOf", {kAllTypes, read_choice}},
    {"oneOf", {kAllTypes, read_choice}},
    {"not", {kAllTypes, read_not}},
    {"if", {kAllTypes, read_condition}},
    {"$dynamicRef", {kAllTypes, refuse}},
    {"$recursiveRef", {kAllTypes, refuse}},
    {"minimum", {kNumbers, read_bound}},
    {"maximum", {kNumbers, read_bound}},
    {"exclusiveMinimum", {kNumbers, read_bound}},
    {"exclusiveMaximum", {kNumbers, read_bound}},
    {"multipleOf", {kNumbers, read_multiple}},
    {"minLength", {kStrings, read_least<&Demands::length>}},
    {"maxLength", {kStrings, read_most<&Demands::length>}},
    {"pattern", {kStrings, read_pattern}},
    {"format", {kStrings, read_format}},
    {"items", {kArrays, read_items}},
    {"prefixItems", {kArrays, read_items}},
    {"minItems", {kArrays, read_least<&Demands::item_count>}},
    {"maxItems", {kArrays, read_most<&Demands::item_count>}},
    {"uniqueItems", {kArrays, read_unique}},
    {"contains", {kArrays, refuse}},
    {"unevaluatedItems", {kArrays, refuse_unless_empty}},
    {"properties", {kObjects, check_map_of_schemas}},
    {"patternProperties", {kObjects, check_map_of_schemas}},
    {"additionalProperties", {kObjects, check_schema}},
    {"required", {kObjects, read_required}},
    {"propertyNames", {kObjects, read_key_schema}},
    {"minProperties", {kObjects, read_least<&Demands::member_count>}},
    {"maxProperties", {kObjects, read_most<&Demands::member_count>}},
    {"dependencies", {kObjects, refuse_unless_empty}},
    {"dependentRequired", {kObjects, refuse_unless_empty}},
    {"dependentSchemas", {kObjects, refuse_unless_empty}},
    {"unevaluatedProperties", {kObjects, refuse_unless_empty}},
};

}  // namespace

void read_keyword(const Json& keyword, Demands& demands, Budget& budget) {
  const auto known = kKeywords.find(keyword.key);
  if (known == kKeywords.end()) return;
  const auto [types, read] = known->second;
  try {
    read(keyword, demands, budget);
    if (types != kAllTypes) demands.implied_types |= types;
  } catch (const Unsupported& reason) {
    demands.unenforced.push_back({&keyword, types, reason.what()});
  }
}

}  // namespace ruddle::grammar
