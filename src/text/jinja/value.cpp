#include "text/jinja/value.h"

#include <algorithm>
#include <array>
#include <bit>
#include <variant>

#include "base/error.h"
#include "text/jinja/limits.h"

namespace ruddle::jinja {

struct Value::Payload {
  template <class T>
  Payload(T contents, size_t bytes, int nesting)
      : reservation(sizeof(Payload) + bytes), depth(nesting), data(std::move(contents)) {}

  Budget::Reservation reservation;
  int depth;  // Bounded, because printing, comparing and freeing all recurse.
  std::variant<MarkedText, List, Dict, Function, Variables*> data;
};

template <class T>
Value Value::holding(Type type, T data, size_t bytes, int depth) {
  if (depth > kMaxNesting) fail("values nest deeper than the limit of {}", kMaxNesting);
  Value value(type, 0);
  value.payload_ = std::make_shared<const Payload>(std::move(data), bytes, depth);
  return value;
}

int Value::depth() const { return payload_ ? payload_->depth : 0; }

Value Value::undefined(std::string reason) { return string(MarkedText(std::move(reason)), Type::kUndefined); }

Value Value::real(double value) { return {Type::kFloat, std::bit_cast<int64_t>(value)}; }

Value Value::string(MarkedText text, Type type) {
  check_text_size(text.size());
  const size_t bytes = text.size() + text.user_ranges().size_bytes();
  return holding(type, std::move(text), bytes, 0);
}

Value Value::list(List items, Type type) {
  Budget::spend(items.size());
  int depth = 0;
  for (const Value& item : items) depth = std::max(depth, item.depth());
  const size_t bytes = items.size() * sizeof(Value);
  return holding(type, std::move(items), bytes, depth + 1);
}

Value Value::dict(Dict entries) {
  int depth = 0;
  for (const auto& [key, value] : entries) depth = std::max({depth, key.depth(), value.depth()});
  const size_t bytes = entries.size() * sizeof(Dict::value_type);
  return holding(Type::kDict, std::move(entries), bytes, depth + 1);
}

Value Value::namespace_of(Variables* variables) { return holding(Type::kNamespace, variables, 0, 0); }

Value Value::loop(const Value& items, size_t index) {
  RUDDLE_INVARIANT(items.is_list());
  Value value(Type::kLoop, static_cast<int64_t>(index));
  value.payload_ = items.payload_;
  return value;
}

Value Value::function(Function function, const Value& bound) {
  return holding(Type::kFunction, std::move(function), 0, bound.depth() + 1);
}

bool Value::truthy() const {
  if (is_undefined() || is_none()) return false;
  if (is_number()) return as_real() != 0;
  if (is_string()) return !as_text().empty();
  if (is_dict()) return !as_dict().empty();
  return (type_ != Type::kList && type_ != Type::kTuple) || !as_list().empty();
}

std::string_view Value::type_name() const {
  static constexpr std::array kNames = {"undefined", "none",      "bool", "int",     "float",
                                        "str",       "str",       "list", "tuple",   "generator",
                                        "dict",      "namespace", "loop", "function"};
  return kNames[static_cast<size_t>(type_)];
}

int64_t Value::as_integer() const {
  if (!is_integral()) fail_expecting("an integer");
  return scalar_;
}

double Value::as_real() const {
  if (!is_number()) fail_expecting("a number");
  return is_integral() ? static_cast<double>(scalar_) : std::bit_cast<double>(scalar_);
}

const MarkedText& Value::as_text() const {
  if (!is_string()) fail_expecting("a string");
  return std::get<MarkedText>(payload_->data);
}

const List& Value::as_list() const {
  if (!is_list()) fail_expecting("a list");
  return std::get<List>(payload_->data);
}

const Dict& Value::as_dict() const {
  if (!is_dict()) fail_expecting("a dict");
  return std::get<Dict>(payload_->data);
}

Variables& Value::as_namespace() const {
  if (type_ != Type::kNamespace) fail_expecting("a namespace");
  return *std::get<Variables*>(payload_->data);
}

const Function& Value::as_function() const {
  if (type_ != Type::kFunction) fail_expecting("a function");
  return std::get<Function>(payload_->data);
}

std::pair<const List&, size_t> Value::as_loop() const {
  if (type_ != Type::kLoop) fail_expecting("a loop");
  return {std::get<List>(payload_->data), static_cast<size_t>(scalar_)};
}

void Value::require_defined() const {
  if (is_undefined()) fail("{}", std::get<MarkedText>(payload_->data).str());
}

void Value::fail_expecting(std::string_view expected) const {
  require_defined();
  fail("expected {}, found {}", expected, type_name());
}

const Value* Arguments::find(std::string_view name) const {
  for (const auto& [key, value] : named) {
    if (key == name) return &value;
  }
  return nullptr;
}

const Value* Arguments::find(size_t position, std::string_view name) const {
  return position < positional.size() ? &positional[position] : find(name);
}

const Value& Arguments::required(size_t position, std::string_view name) const {
  const Value* value = find(position, name);
  if (value == nullptr) fail("the argument '{}' is missing", name);
  return *value;
}

Value Arguments::optional(size_t position, std::string_view name, Value fallback) const {
  if (const Value* value = find(position, name)) return *value;
  return fallback;
}

Arguments Arguments::rest(size_t position) const {
  return {List(positional.begin() + std::min(position, positional.size()), positional.end()), named};
}

}  // namespace ruddle::jinja
