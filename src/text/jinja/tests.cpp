// What may follow `is`.
#include "base/error.h"
#include "base/printable.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"

namespace ruddle::jinja {
namespace {

bool is_iterable(const Value& value) {
  return value.is_list() || value.is_dict() || value.is_string() || value.is_undefined();
}

bool leaves_remainder(const Value& value, const Value& divisor, int remainder) {
  return equal(calculate("%", value, divisor), Value::integer(remainder));
}

const std::map<std::string_view, bool (*)(const Value&)> kPredicates = {
    {"boolean", [](const Value& value) { return value.type() == Type::kBool; }},
    {"callable", [](const Value& value) { return value.type() == Type::kFunction; }},
    {"defined", [](const Value& value) { return !value.is_undefined(); }},
    {"escaped", [](const Value& value) { return value.type() == Type::kMarkup; }},
    {"even", [](const Value& value) { return leaves_remainder(value, Value::integer(2), 0); }},
    {"false", [](const Value& value) { return value.type() == Type::kBool && !value.truthy(); }},
    {"float", [](const Value& value) { return value.type() == Type::kFloat; }},
    {"integer", [](const Value& value) { return value.type() == Type::kInteger; }},
    {"iterable", is_iterable},
    {"lower", [](const Value& value) { return is_lower(to_text(value).str()); }},
    {"mapping", [](const Value& value) { return value.is_dict(); }},
    {"none", [](const Value& value) { return value.is_none(); }},
    {"number", [](const Value& value) { return value.is_number(); }},
    {"odd", [](const Value& value) { return leaves_remainder(value, Value::integer(2), 1); }},
    {"sequence", [](const Value& value) { return is_iterable(value) && value.type() != Type::kGenerator; }},
    {"string", [](const Value& value) { return value.is_string(); }},
    {"true", [](const Value& value) { return value.type() == Type::kBool && value.truthy(); }},
    {"undefined", [](const Value& value) { return value.is_undefined(); }},
    {"upper", [](const Value& value) { return is_upper(to_text(value).str()); }},
};

const std::map<std::string_view, std::string_view> kComparisons = {
    {"==", "=="},         {"eq", "=="},      {"equalto", "=="}, {"!=", "!="}, {"ne", "!="}, {"<", "<"},
    {"lt", "<"},          {"lessthan", "<"}, {"<=", "<="},      {"le", "<="}, {">", ">"},   {"gt", ">"},
    {"greaterthan", ">"}, {">=", ">="},      {"ge", ">="},      {"in", "in"},
};

}  // namespace

bool apply_test(std::string_view name, const Value& value, const Arguments& arguments) {
  if (const auto found = kPredicates.find(name); found != kPredicates.end()) return found->second(value);
  if (const auto found = kComparisons.find(name); found != kComparisons.end()) {
    return compare(found->second, value, arguments.required(0, "other"));
  }
  if (name == "divisibleby") return leaves_remainder(value, arguments.required(0, "num"), 0);
  if (name == "sameas") {
    const Value& other = arguments.required(0, "other");
    return value.type() == other.type() && equal(value, other);
  }
  fail("the test '{}' is not supported", printable(name));
}

}  // namespace ruddle::jinja
