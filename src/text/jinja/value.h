// The values of a template, which behave as Python's do. All but namespaces are immutable, as in the
// sandbox that transformers renders in.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "text/marked_text.h"

namespace ruddle::jinja {

class Value;
struct Arguments;

using List = std::vector<Value>;
using Dict = std::vector<std::pair<Value, Value>>;  // In insertion order.
using Variables = std::map<std::string, Value, std::less<>>;
using Function = std::function<Value(const Arguments&)>;

enum class Type {
  kUndefined,
  kNone,
  kBool,
  kInteger,
  kFloat,
  kString,
  kMarkup,  // A string that went through `safe`. It escapes plain strings that are added to it.
  kList,
  kTuple,
  kGenerator,  // What `map`, `select` and the like return. True even when empty.
  kDict,
  kNamespace,
  kLoop,
  kFunction,
};

class Value {
 public:
  Value() = default;  // None.

  // `reason` is the error that using it raises.
  static Value undefined(std::string reason);
  static Value boolean(bool value) { return {Type::kBool, value ? 1 : 0}; }
  static Value integer(int64_t value) { return {Type::kInteger, value}; }
  static Value real(double value);
  static Value string(MarkedText text, Type type = Type::kString);
  static Value string(std::string text) { return string(MarkedText(std::move(text))); }
  static Value list(List items, Type type = Type::kList);
  // The keys are distinct; see assign().
  static Value dict(Dict entries);
  static Value namespace_of(Variables* variables);
  // The `loop` variable at one item of a list.
  static Value loop(const Value& items, size_t index);
  // `bound` is a value that the function keeps alive.
  static Value function(Function function, const Value& bound);
  static Value function(Function function) { return Value::function(std::move(function), Value()); }

  Type type() const { return type_; }
  bool is_undefined() const { return type_ == Type::kUndefined; }
  bool is_none() const { return type_ == Type::kNone; }
  bool is_integral() const { return type_ == Type::kBool || type_ == Type::kInteger; }
  bool is_number() const { return is_integral() || type_ == Type::kFloat; }
  bool is_string() const { return type_ == Type::kString || type_ == Type::kMarkup; }
  bool is_list() const { return type_ == Type::kList || type_ == Type::kTuple || type_ == Type::kGenerator; }
  bool is_dict() const { return type_ == Type::kDict; }
  bool truthy() const;
  std::string_view type_name() const;

  // Each fails on a value of another type.
  int64_t as_integer() const;
  double as_real() const;
  const MarkedText& as_text() const;
  const std::string& as_string() const { return as_text().str(); }
  const List& as_list() const;
  const Dict& as_dict() const;
  Variables& as_namespace() const;
  const Function& as_function() const;
  // A loop's items and the index of the current one.
  std::pair<const List&, size_t> as_loop() const;

  void require_defined() const;
  [[noreturn]] void fail_expecting(std::string_view expected) const;

 private:
  struct Payload;

  Value(Type type, int64_t scalar) : type_(type), scalar_(scalar) {}
  template <class T>
  static Value holding(Type type, T data, size_t bytes, int depth);
  int depth() const;

  Type type_ = Type::kNone;
  int64_t scalar_ = 0;  // A bool, an integer, a float's bits or a loop's index.
  std::shared_ptr<const Payload> payload_;
};

struct Arguments {
  List positional;
  std::vector<std::pair<std::string, Value>> named;

  const Value* find(std::string_view name) const;
  // The parameter that may be given by position or by name.
  const Value* find(size_t position, std::string_view name) const;
  const Value& required(size_t position, std::string_view name) const;
  Value optional(size_t position, std::string_view name, Value fallback = {}) const;
  // The arguments from `position` on.
  Arguments rest(size_t position) const;
};

}  // namespace ruddle::jinja
