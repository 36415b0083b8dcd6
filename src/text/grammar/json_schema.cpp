// Every text that these rules match is valid under the schema. The reverse holds up to the order of members,
// spacing, and the spelling of numbers and characters.
#include "text/grammar/json_schema.h"

#include <algorithm>
#include <map>
#include <utility>

#include "base/ascii.h"
#include "base/printable.h"
#include "text/grammar/json_syntax.h"
#include "text/grammar/schema_logic.h"

namespace ruddle::grammar {
namespace {

// Any order takes a rule for each subset.
constexpr size_t kMostUnorderedMembers = 6;

class SchemaCompiler {
 public:
  SchemaCompiler(SchemaReader& reader, Rules& rules, std::optional<NodeId> quote)
      : reader_(reader), rules_(rules), json_(rules, quote) {}

  // Rules are defined from a list, as references can chain further than the stack reaches.
  NodeId compile(const Json& schema) {
    const NodeId root = value({{&schema}});
    while (!undefined_.empty()) {
      const auto& [schemas, rule] = *undefined_.back();
      undefined_.pop_back();
      rules_.define(rule, definition(schemas));
    }
    return root;
  }

 private:
  struct Member {
    NodeId node;
    bool required;
  };

  NodeId value(const Schemas& schemas) {
    if (schemas.all.empty()) return json_.any_value();
    if (reader_.demands(schemas).types == 0) return kNever;
    const auto [entry, is_new] = values_.emplace(schemas, kNever);
    if (is_new) {
      entry->second = rules_.declare();
      undefined_.push_back(&*entry);
    }
    return entry->second;
  }

  NodeId definition(const Schemas& schemas) {
    const Demands& demands = reader_.demands(schemas);
    std::vector<NodeId> options = {demands.nullable ? json_.null() : kNever};
    if (demands.has_constants) {
      std::vector<const Json*> constants = demands.constants;
      std::erase_if(constants, [&](const Json* constant) { return !is_valid(*constant, schemas, reader_); });
      options.push_back(json_.constants(constants));
    } else if (!demands.choices.empty()) {
      const Json& choice = *demands.choices[0];
      if (choice.key == "oneOf" && reader_.is_strict()) check_exclusive(schemas, choice);
      for (const Json* branch : choice.children) options.push_back(value(schemas.with_branch(branch)));
    } else {
      const unsigned types = demands.generated_types();
      reader_.give_up_unenforced(demands, types);
      if ((types & kNulls) != 0) options.push_back(json_.null());
      if ((types & kBooleans) != 0)
        options.insert(options.end(), {rules_.literal("true"), rules_.literal("false")});
      if ((types & kNumbers) != 0)
        options.push_back(numbers_in(demands.range, (types & kFractions) == 0, rules_));
      if ((types & kStrings) != 0) options.push_back(string(demands));
      if ((types & kArrays) != 0) options.push_back(array(demands));
      if ((types & kObjects) != 0) options.push_back(object(demands));
    }
    return rules_.choice(options);
  }

  // oneOf is anyOf where no value can meet two branches.
  void check_exclusive(const Schemas& schemas, const Json& choice) {
    for (const Json* branch : choice.children) {
      for (const Json* other : choice.children) {
        if (other == branch || never_meets(schemas.with_branch(branch), {{other}}, reader_)) continue;
        reader_.give_up(choice, fmt::format("a value may meet both branch {} and branch {}; use anyOf",
                                            branch->key, other->key));
      }
    }
  }

  NodeId string(const Demands& demands) {
    if (demands.patterns.empty()) return json_.string(Regex::any_text(demands.length));
    const Demands::Pattern& first = demands.patterns[0];
    if (demands.patterns.size() == 1 && first.conditions.size() == 1 && demands.length == Counts{})
      return json_.string(first.conditions[0].regex);
    try {
      return json_.string(reader_.text_automaton(demands), demands.length);
    } catch (const Unsupported& reason) {
      reader_.give_up(*first.keyword, fmt::format("with these bounds on the length, {}", reason.what()));
      return json_.string(Regex::any_text(demands.length));
    }
  }

  NodeId array(const Demands& demands) {
    const Counts counts = demands.item_count;
    if (counts.least > counts.most) return kNever;
    uint32_t listed = 0;
    for (const auto& [prefix, rest] : demands.item_rules)
      listed = std::max<uint32_t>(listed, prefix != nullptr ? prefix->children.size() : 0);
    listed = std::min(listed, counts.most);
    NodeId rest =
        json_.rest_of_list(value(reader_.item_schemas(demands, listed)), counts.after(listed), listed, ']');
    for (uint32_t index = listed; index-- > 0;) {
      const NodeId more = rules_.sequence(
          {index > 0 ? json_.comma() : kEmpty, value(reader_.item_schemas(demands, index)), rest});
      rest = rules_.choice({more, index >= counts.least ? json_.closing(']', index) : kNever});
    }
    return rules_.sequence({json_.opening('['), rest});
  }

  NodeId object(const Demands& demands) {
    std::vector<Member> members;
    std::vector<std::string_view> names = demands.names;
    if (json_.has_bare_keys()) {
      // A stable sort. libstdc++ 12's own warns of a deprecated call inside it.
      std::multimap<std::string, std::string_view> sorted;
      for (const std::string_view name : names) sorted.emplace(ascii_lowercase(name), name);
      std::ranges::transform(sorted, names.begin(), [](const auto& entry) { return entry.second; });
    }
    for (const std::string_view name : names) {
      const bool allowed = is_valid({Json::Type::kString, std::string(name)}, demands.key_schemas, reader_);
      const NodeId member =
          allowed ? json_.member(json_.key_literal(name), value(reader_.member_schemas(demands, name)))
                  : kNever;
      members.push_back({member, demands.required.contains(name)});
    }
    const NodeId other = demands.generates_other_members() ? other_member(demands) : kNever;
    Counts counts = demands.member_count;
    if (counts.least > counts.most) return kNever;
    const bool may_repeat_keys = counts.least > members.size() + 1 && other != kNever;
    if (may_repeat_keys) {
      reader_.give_up(*demands.least_members, "a grammar can't keep undeclared keys from repeating");
      counts.least = static_cast<uint32_t>(members.size() + 1);
    }
    // A model may put a tool's arguments in another order, and would then lose those that it passed over.
    const bool any_order =
        !reader_.is_strict() && members.size() <= kMostUnorderedMembers && counts == Counts{};
    return rules_.sequence(
        {json_.opening('{'), any_order ? in_any_order(members, other) : in_order(members, other, counts)});
  }

  NodeId with_comma(size_t count, NodeId member, NodeId rest) {
    return rules_.sequence({count > 0 ? json_.comma() : kEmpty, member, rest});
  }

  NodeId in_order(const std::vector<Member>& members, NodeId other, Counts counts) {
    // Counts that no bound tells apart share the last rule.
    const uint32_t last = std::min<size_t>(
        members.size(), counts.most != kUnbounded ? counts.most : std::max(counts.least, 1U));
    std::vector<NodeId> rest(last + 1);  // [members so far]
    for (uint32_t count = 0; count <= last; ++count) {
      const Counts more = counts.after(count);
      rest[count] = more.least > 1 ? kNever : json_.rest_of_list(other, more, count, '}');
    }
    for (size_t index = members.size(); index-- > 0;) {
      for (uint32_t count = 0; count <= std::min<size_t>(last, index); ++count) {
        rules_.budget().spend(1);
        const NodeId present = count < counts.most
                                   ? with_comma(count, members[index].node, rest[std::min(count + 1, last)])
                                   : kNever;
        rest[count] = rules_.choice({present, members[index].required ? kNever : rest[count]});
      }
    }
    return rest[0];
  }

  NodeId in_any_order(const std::vector<Member>& members, NodeId other) {
    std::vector<NodeId> rest(size_t{1} << members.size());  // [the members so far, as bits]
    for (size_t present = rest.size(); present-- > 0;) {
      std::vector<NodeId> next;
      bool complete = true;
      for (size_t i = 0; i < members.size(); ++i) {
        if ((present >> i & 1) != 0) continue;
        next.push_back(rules_.sequence({members[i].node, rest[present | size_t{1} << i]}));
        complete = complete && !members[i].required;
      }
      rest[present] = rules_.choice({with_comma(present, rules_.choice(next), kEmpty),
                                     complete ? json_.rest_of_list(other, {}, present, '}') : kNever});
    }
    return rest[0];
  }

  // A member whose key isn't declared, and matches at most one of patternProperties.
  NodeId other_member(const Demands& demands) {
    std::vector<const Json*> patterns;
    for (const Demands::MemberRules& rules : demands.member_rules) {
      if (rules.patterned != nullptr)
        patterns.insert(patterns.end(), rules.patterned->children.begin(), rules.patterned->children.end());
    }
    std::vector<NodeId> options;
    for (size_t i = 0; i <= patterns.size(); ++i) {
      const Json* matched = i < patterns.size() ? patterns[i] : nullptr;
      Schemas schemas;
      for (const Demands::MemberRules& rules : demands.member_rules) {
        rules_.budget().spend(1 + schemas.all.size() / 16);
        schemas.add(matched != nullptr && matched->parent == rules.patterned ? matched : rules.rest);
      }
      if (const NodeId own = value(schemas); own != kNever)
        options.push_back(json_.member(other_key(demands, patterns, matched), own));
    }
    return rules_.choice(options);
  }

  NodeId other_key(const Demands& object, const std::vector<const Json*>& patterns, const Json* matched) {
    Budget& budget = rules_.budget();
    const Demands& key = reader_.demands(object.key_schemas);
    if ((key.types & kStrings) == 0) return kNever;
    if (key.has_constants) {
      std::vector<std::string_view> names;
      for (const Json* name : key.constants) {
        budget.spend(patterns.size() * (1 + name->text.size() / 2));
        const auto agrees = [&](const Json* pattern) {
          return reader_.key_automaton(pattern).accepts(name->text) == (pattern == matched);
        };
        if (name->type == Json::Type::kString && !object.named.contains(name->text) &&
            std::ranges::all_of(patterns, agrees) && is_valid(*name, object.key_schemas, reader_)) {
          names.push_back(name->text);
        }
      }
      return json_.key_literals(names);
    }
    reader_.give_up_unenforced(key, kStrings);
    if (!key.choices.empty()) reader_.give_up(*key.choices[0], "it is part of propertyNames");
    if (object.names.empty() && patterns.empty() && !json_.has_bare_keys()) return string(key);

    Regex declared = {Regex::Kind::kChoice};
    for (const std::string_view name : object.names) declared.parts.push_back(Regex::literal(name));
    try {
      CharAutomaton keys = reader_.text_automaton(key);
      for (const Json* pattern : patterns)
        keys.restrict_to(reader_.key_automaton(pattern), pattern != matched, budget);
      keys.restrict_to(CharAutomaton(declared, budget), true, budget);
      return json_.key(std::move(keys), key.length);
    } catch (const Unsupported&) {
      return kNever;  // The object is valid without such members.
    }
  }

  SchemaReader& reader_;
  Rules& rules_;
  JsonSyntax json_;
  std::map<Schemas, NodeId> values_;
  std::vector<const std::pair<const Schemas, NodeId>*> undefined_;
};

// `are_objects` is filled early, and `nodes` as far as it gets, for a caller that goes on after TooLarge.
void compile_text(std::string_view text, const std::vector<std::string>& pointers, SchemaMode mode,
                  std::optional<NodeId> quote, Rules& rules, std::vector<std::string>& skipped,
                  std::vector<NodeId>& nodes, std::vector<bool>& are_objects) {
  rules.budget().spend(std::min(text.size(), kMostSourceBytes) / 4);
  const std::vector<std::unique_ptr<Json>> document = parse_json(text);
  std::vector<const Json*> schemas;
  for (const std::string& pointer : pointers) {
    const Json* schema = document.front()->follow(pointer);
    if (schema == nullptr) fail("the JSON schema has nothing at '{}'", printable(pointer));
    if (mode == SchemaMode::kStrict && schema->type != Json::Type::kObject &&
        schema->type != Json::Type::kBoolean)
      fail("the JSON schema must be an object, such as {{\"type\": \"string\"}}");
    const Json* type = schema->find("type");
    are_objects[schemas.size()] =
        type != nullptr ? type->text == "object" : schema->find("properties") != nullptr;
    schemas.push_back(schema);
  }
  SchemaReader reader(document, mode, rules.budget(), skipped);
  SchemaCompiler compiler(reader, rules, quote);
  for (size_t i = 0; i < schemas.size(); ++i) nodes[i] = compiler.compile(*schemas[i]);
}

}  // namespace

std::vector<NodeId> compile_schemas(std::string_view text, const std::vector<std::string>& pointers,
                                    SchemaMode mode, std::optional<NodeId> quote, Rules& rules,
                                    std::vector<std::string>& skipped) {
  std::vector<NodeId> nodes(pointers.size(), kNever);
  std::vector<bool> are_objects(pointers.size());
  if (pointers.empty()) return nodes;
  if (mode == SchemaMode::kStrict) {
    compile_text(text, pointers, mode, quote, rules, skipped, nodes, are_objects);
    return nodes;
  }

  // It gets only a share of the budget, so that the rest of the grammar can be built whatever it takes.
  Budget& budget = rules.budget();
  const int64_t share =
      std::clamp<int64_t>(budget.steps - kMostLenientSchemaSteps / 2, 0, kMostLenientSchemaSteps);
  const int64_t held_back = std::exchange(budget.steps, share) - share;
  try {
    compile_text(text, pointers, mode, quote, rules, skipped, nodes, are_objects);
  } catch (const TooLarge& error) {
    skipped.push_back(fmt::format("a JSON schema is not enforced: {}", error.what()));
  }
  budget.steps = held_back + std::max<int64_t>(budget.steps, 0);
  JsonSyntax json(rules, quote);
  for (size_t i = 0; i < nodes.size(); ++i)
    nodes[i] = rules.fallback(nodes[i], are_objects[i] ? json.any_object() : json.any_value());
  return nodes;
}

}  // namespace ruddle::grammar
