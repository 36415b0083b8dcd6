#include "text/grammar/schema_logic.h"

#include <algorithm>

namespace ruddle::grammar {
namespace {

constexpr int kMostProofDepth = 6;

bool are_apart(Counts a, Counts b) { return std::max(a.least, b.least) > std::min(a.most, b.most); }

bool has_valid_members(const Json& object, const Demands& demands, SchemaReader& reader, int depth) {
  const auto is_present = [&](std::string_view name) { return object.find(name) != nullptr; };
  const auto is_allowed = [&](const Json* member) {
    return is_valid({Json::Type::kString, member->key}, demands.key_schemas, reader, depth + 1) &&
           is_valid(*member, reader.member_schemas(demands, member->key), reader, depth + 1);
  };
  return demands.member_count.contains(object.children.size()) &&
         std::ranges::all_of(demands.required, is_present) &&
         std::ranges::all_of(object.children, is_allowed);
}

bool objects_differ(const Demands& own, const Demands& other, SchemaReader& reader, int depth) {
  const auto is_absent = [&](std::string_view name) { return !own.named.contains(name); };
  const auto tells_apart = [&](std::string_view name) {
    return never_meets(reader.member_schemas(own, name), reader.member_schemas(other, name), reader,
                       depth + 1);
  };
  reader.budget().spend(own.member_rules.size() + other.required.size());
  return are_apart(own.member_count, other.member_count) ||
         (!own.generates_other_members() && std::ranges::any_of(other.required, is_absent)) ||
         std::ranges::any_of(own.required, tells_apart) || std::ranges::any_of(other.required, tells_apart);
}

bool arrays_differ(const Demands& own, const Demands& other, SchemaReader& reader, int depth) {
  return are_apart(own.item_count, other.item_count) ||
         (std::max(own.item_count.least, other.item_count.least) > 0 &&
          never_meets(reader.item_schemas(own, 0), reader.item_schemas(other, 0), reader, depth + 1));
}

bool strings_differ(const Demands& own, const Demands& other, SchemaReader& reader) {
  if (are_apart(own.length, other.length)) return true;
  try {
    CharAutomaton both = reader.text_automaton(own);
    both.restrict_to(reader.text_automaton(other), false, reader.budget());
    return both.states().empty();
  } catch (const Unsupported&) {
    return false;
  }
}

bool numbers_differ(const NumberRange& own, const NumberRange& other) {
  return NumberRange{own.low, other.high}.has_crossed_bounds() ||
         NumberRange{other.low, own.high}.has_crossed_bounds();
}

}  // namespace

bool is_valid(const Json& value, const Schemas& schemas, SchemaReader& reader, int depth) {
  if (depth > 2 * kMostNesting)
    throw TooLarge("the JSON schema refers to itself without end; put the $ref in a property or an item");
  reader.budget().spend(value.text.size() / 4);
  const Demands& demands = reader.demands(schemas);
  const unsigned type = type_of(value);
  if ((demands.types & type) == 0) return false;
  if (demands.has_constants) {
    const std::string identity = identity_of(value);
    reader.budget().spend(identity.size() / 4);
    if (!demands.constant_identities.contains(identity)) return false;
  }
  reader.give_up_unenforced(demands, type);
  for (const Json* choice : demands.choices) {
    const auto met = std::ranges::count_if(
        choice->children, [&](const Json* branch) { return is_valid(value, {{branch}}, reader, depth + 1); });
    if (met == 0 || (met > 1 && choice->key == "oneOf")) return false;
  }

  if ((type & kNumbers) != 0) return demands.range.contains(Decimal::parse(value.text));
  if (type == kObjects) return has_valid_members(value, demands, reader, depth);
  if (type == kStrings) {
    const auto length = std::ranges::count_if(value.text, [](char byte) { return (byte & 0xC0) != 0x80; });
    return demands.length.contains(length) && reader.text_automaton(demands).accepts(value.text);
  }
  for (size_t i = 0; i < value.children.size(); ++i) {
    if (!is_valid(*value.children[i], reader.item_schemas(demands, i), reader, depth + 1)) return false;
  }
  return type != kArrays || demands.item_count.contains(value.children.size());
}

bool never_meets(const Schemas& generated, const Schemas& other, SchemaReader& reader, int depth) {
  if (depth > kMostProofDepth) return false;
  const Demands& own = reader.demands(generated);
  const Demands& theirs = reader.demands(other);
  const auto meets_both = [&](const Json* value) {
    return is_valid(*value, other, reader) && is_valid(*value, generated, reader);
  };
  if (own.has_constants || theirs.has_constants)
    return std::ranges::none_of((own.has_constants ? own : theirs).constants, meets_both);
  if (!own.choices.empty()) {
    return std::ranges::all_of(own.choices[0]->children, [&](const Json* branch) {
      return never_meets(generated.with_branch(branch), other, reader, depth + 1);
    });
  }
  if (!theirs.choices.empty()) {
    return std::ranges::all_of(theirs.choices[0]->children, [&](const Json* branch) {
      return never_meets(generated, other.with_branch(branch), reader, depth + 1);
    });
  }

  const unsigned shared = own.generated_types() & theirs.types;
  return (shared & (kNulls | kBooleans)) == 0 &&
         ((shared & kNumbers) == 0 || numbers_differ(own.range, theirs.range)) &&
         ((shared & kStrings) == 0 || strings_differ(own, theirs, reader)) &&
         ((shared & kArrays) == 0 || arrays_differ(own, theirs, reader, depth)) &&
         ((shared & kObjects) == 0 || objects_differ(own, theirs, reader, depth));
}

}  // namespace ruddle::grammar
