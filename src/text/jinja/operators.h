// Python's operators and protocols, with Jinja's rules for undefined values.
#pragma once

#include <compare>
#include <string_view>

#include "text/jinja/value.h"

namespace ruddle::jinja {

bool equal(const Value& a, const Value& b);
std::partial_ordering order(const Value& a, const Value& b);
bool contains(const Value& container, const Value& item);
// `symbol` is ==, !=, <, <=, >, >=, "in" or "not in".
bool compare(std::string_view symbol, const Value& a, const Value& b);
// `symbol` is +, -, *, /, //, %, ** or ~.
Value calculate(std::string_view symbol, const Value& a, const Value& b);
// Python's int() of a number.
Value truncate_to_integer(const Value& number);

size_t length(const Value& value);
// A list of what a for loop would visit.
Value iterate(const Value& value);
// A dict's (key, value) tuples.
List entries_of(const Value& dict);

const Value* find_entry(const Dict& dict, const Value& key);
void assign(Dict& dict, const Value& key, const Value& value);

// `object.name` prefers an attribute and `object[key]` an item, but each falls back on the other.
Value get_attribute(const Value& object, std::string_view name);
Value get_item(const Value& object, const Value& key);
// Bounds that were left out are none.
Value get_slice(const Value& object, const Value& start, const Value& stop, const Value& step);

}  // namespace ruddle::jinja
