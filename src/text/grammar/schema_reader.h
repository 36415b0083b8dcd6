// What some schemas, which one value must all meet, demand of it together.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "text/grammar/builder.h"
#include "text/grammar/char_automaton.h"
#include "text/grammar/json_document.h"
#include "text/grammar/number_range.h"

namespace ruddle::grammar {

// Sets of types, as bits.
inline constexpr unsigned kNulls = 1, kBooleans = 2, kIntegers = 4, kFractions = 8, kStrings = 16,
                          kArrays = 32, kObjects = 64;
inline constexpr unsigned kNumbers = kIntegers | kFractions, kAllTypes = 127;

unsigned type_of(const Json& value);
// Equal just for values that JSON Schema counts as equal.
std::string identity_of(const Json& value);

struct Schemas {
  std::vector<const Json*> all;
  std::vector<const Json*> decided;  // The anyOf and oneOf lists whose chosen branch is among them.

  void add(const Json* schema);
  Schemas with_branch(const Json* branch) const;
  auto operator<=>(const Schemas&) const = default;
};

struct Demands {
  struct Pattern {
    const Json* keyword;
    std::vector<TextCondition> conditions;
  };
  struct ItemRules {
    const Json* prefix;
    const Json* rest;
  };
  struct MemberRules {
    const Json* named;
    const Json* patterned;
    const Json* rest;
  };
  struct Unenforced {
    const Json* keyword;
    unsigned types;  // That it applies to.
    std::string reason;
  };

  unsigned types = kAllTypes;
  unsigned implied_types = 0;  // Those that the other keywords speak of.
  bool has_constants = false;
  std::vector<const Json*> constants;
  std::set<std::string> constant_identities;
  std::vector<const Json*> choices;  // Undecided anyOf and oneOf lists.
  NumberRange range;
  Counts length;
  std::vector<Pattern> patterns;
  Counts item_count;
  std::vector<ItemRules> item_rules;
  Counts member_count;
  const Json* least_members = nullptr;  // The keyword.
  std::vector<MemberRules> member_rules;
  std::vector<std::string_view> names;  // Declared or required, in order.
  std::set<std::string_view> named;
  std::set<std::string_view> required;
  Schemas key_schemas;
  bool nullable = false;  // OpenAPI's keyword.
  std::vector<Unenforced> unenforced;

  // A schema without `type` gets a value of the types that it speaks of.
  unsigned generated_types() const {
    return types == kAllTypes && implied_types != 0 ? implied_types : types;
  }
  // Models invent members when they may, so an object that declares some gets no others unless it says so.
  bool generates_other_members() const;
};

class SchemaReader {
 public:
  SchemaReader(const std::vector<std::unique_ptr<Json>>& document, SchemaMode mode, Budget& budget,
               std::vector<std::string>& skipped);

  const Demands& demands(const Schemas& schemas);
  Schemas item_schemas(const Demands& array, size_t index);
  Schemas member_schemas(const Demands& object, std::string_view name);
  // Of the key of a member of patternProperties.
  const CharAutomaton& key_automaton(const Json* patterned) const { return key_automata_.at(patterned); }
  // All that a string must meet but its length.
  const CharAutomaton& text_automaton(const Demands& string);

  // Both fail in strict mode, and else leave a note.
  void give_up(const Json& keyword, std::string_view reason);
  void give_up_unenforced(const Demands& demands, unsigned types);

  bool is_strict() const { return mode_ == SchemaMode::kStrict; }
  Budget& budget() { return budget_; }

 private:
  const Json* resolve(const Json& reference) const;
  void gather(const Json& schema, std::vector<const Json*>& gathered, int depth);
  void read_member_rules(const Json& schema, Demands& demands);

  const Json& root_;
  SchemaMode mode_;
  Budget& budget_;
  std::vector<std::string>& skipped_;
  std::set<const Json*> given_up_;
  std::map<std::string, const Json*> by_id_;  // "#name" for an anchor.
  std::map<Schemas, Demands> demands_;
  std::map<const Json*, CharAutomaton> key_automata_;
  std::map<const Demands*, CharAutomaton> text_automata_;
};

}  // namespace ruddle::grammar
