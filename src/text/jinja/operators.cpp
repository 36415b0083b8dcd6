#include "text/jinja/operators.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "base/error.h"
#include "base/printable.h"
#include "text/jinja/builtins.h"
#include "text/jinja/formatting.h"
#include "text/jinja/limits.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"

namespace ruddle::jinja {
namespace {

[[noreturn]] void fail_on_operands(std::string_view symbol, const Value& a, const Value& b) {
  a.require_defined();
  b.require_defined();
  fail("'{}' doesn't apply to {} and {}", symbol, a.type_name(), b.type_name());
}

bool equal_dicts(const Dict& a, const Dict& b) {
  return a.size() == b.size() && std::all_of(a.begin(), a.end(), [&](const auto& entry) {
           const Value* other = find_entry(b, entry.first);
           return other != nullptr && equal(entry.second, *other);
         });
}

double calculate_reals(std::string_view symbol, double a, double b) {
  if (symbol == "+") return a + b;
  if (symbol == "-") return a - b;
  if (symbol == "*") return a * b;
  if (symbol == "**") return std::pow(a, b);
  if (b == 0) fail("division by zero");
  if (symbol == "/") return a / b;
  double remainder = std::fmod(a, b);
  if (remainder != 0 && (remainder < 0) != (b < 0)) remainder += b;
  return symbol == "%" ? remainder : std::round((a - remainder) / b);
}

void check_overflow(bool overflowed) {
  if (overflowed) fail("an integer grows past the limit of 64 bits");
}

int64_t calculate_integers(std::string_view symbol, int64_t a, int64_t b) {
  int64_t result = 1;
  if (symbol == "+") {
    check_overflow(__builtin_add_overflow(a, b, &result));
  } else if (symbol == "-") {
    check_overflow(__builtin_sub_overflow(a, b, &result));
  } else if (symbol == "*") {
    check_overflow(__builtin_mul_overflow(a, b, &result));
  } else if (symbol == "**") {
    Budget::spend(b);
    for (int64_t i = 0; i < b; ++i) check_overflow(__builtin_mul_overflow(result, a, &result));
  } else {
    if (b == 0) fail("division by zero");
    check_overflow(a == INT64_MIN && b == -1);
    // Python rounds down, so a remainder has the divisor's sign.
    const int64_t borrow = a % b != 0 && (a < 0) != (b < 0) ? 1 : 0;
    result = symbol == "%" ? a % b + borrow * b : a / b - borrow;
  }
  return result;
}

Value add_strings(const Value& a, const Value& b) {
  const bool markup = a.type() == Type::kMarkup || b.type() == Type::kMarkup;
  MarkedText sum;
  for (const Value* part : {&a, &b}) {
    if (markup && part->type() != Type::kMarkup) {
      sum.append(escape_html(part->as_text()));
    } else {
      sum.append(part->as_text());
    }
  }
  return Value::string(std::move(sum), markup ? Type::kMarkup : Type::kString);
}

Value repeat(const Value& sequence, int64_t times) {
  times = std::max<int64_t>(times, 0);
  Budget::spend(times);
  if (sequence.is_string()) {
    check_text_size(sequence.as_text().size() * times);
    MarkedText text;
    for (int64_t i = 0; i < times; ++i) text.append(sequence.as_text());
    return Value::string(std::move(text));
  }
  const List& once = sequence.as_list();
  const Budget::Reservation room(once.size() * times * sizeof(Value));
  List items;
  for (int64_t i = 0; i < times; ++i) items.insert(items.end(), once.begin(), once.end());
  return Value::list(std::move(items), sequence.type());
}

std::optional<Value> loop_attribute(const Value& loop, std::string_view name) {
  const auto [items, index] = loop.as_loop();
  const auto count = static_cast<int64_t>(items.size());
  const auto position = static_cast<int64_t>(index);
  if (name == "index0") return Value::integer(position);
  if (name == "index") return Value::integer(position + 1);
  if (name == "revindex0") return Value::integer(count - position - 1);
  if (name == "revindex") return Value::integer(count - position);
  if (name == "length") return Value::integer(count);
  if (name == "first") return Value::boolean(position == 0);
  if (name == "last") return Value::boolean(position + 1 == count);
  if (name == "previtem" && position > 0) return items[index - 1];
  if (name == "nextitem" && position + 1 < count) return items[index + 1];
  if (name == "depth0") return Value::integer(0);
  if (name == "depth") return Value::integer(1);
  return std::nullopt;
}

std::optional<Value> find_attribute(const Value& object, std::string_view name) {
  if (const Builtin method = find_method(object, name)) {
    return Value::function([=](const Arguments& arguments) { return method(object, arguments); }, object);
  }
  if (object.type() == Type::kLoop) return loop_attribute(object, name);
  if (object.type() == Type::kNamespace) {
    const Variables& variables = object.as_namespace();
    if (const auto found = variables.find(name); found != variables.end()) return found->second;
  }
  return std::nullopt;
}

Value missing(const Value& object, std::string_view name) {
  return Value::undefined(fmt::format("the {} has no '{}'", object.type_name(), printable(name)));
}

std::optional<Value> find_item(const Value& object, const Value& key) {
  if (object.is_dict()) {
    const Value* found = find_entry(object.as_dict(), key);
    return found != nullptr ? std::optional(*found) : std::nullopt;
  }
  if (!key.is_integral() || !(object.is_list() || object.is_string())) return std::nullopt;
  const auto size = static_cast<int64_t>(length(object));
  const int64_t index = key.as_integer() + (key.as_integer() < 0 ? size : 0);
  if (index < 0 || index >= size) return std::nullopt;
  if (object.is_list()) return object.as_list()[index];
  return Value::string(slice_characters(object.as_text(), index, index + 1));
}

}  // namespace

bool equal(const Value& a, const Value& b) {
  Budget::spend();
  if ((a.is_number() && b.is_number()) || (a.is_string() && b.is_string())) return order(a, b) == 0;
  if (a.type() != b.type()) return false;
  if (a.is_list()) {
    return std::equal(a.as_list().begin(), a.as_list().end(), b.as_list().begin(), b.as_list().end(), equal);
  }
  if (a.is_dict()) return equal_dicts(a.as_dict(), b.as_dict());
  if (a.type() == Type::kNamespace) return &a.as_namespace() == &b.as_namespace();
  return a.is_none() || a.is_undefined();
}

std::partial_ordering order(const Value& a, const Value& b) {
  if (a.is_integral() && b.is_integral()) return a.as_integer() <=> b.as_integer();
  if (a.is_number() && b.is_number()) return a.as_real() <=> b.as_real();
  if (a.is_string() && b.is_string()) {
    Budget::spend(std::min(a.as_text().size(), b.as_text().size()) / kBytesPerStep);
    return a.as_string() <=> b.as_string();
  }
  if (!a.is_list() || a.type() != b.type()) fail_on_operands("<", a, b);
  const List& left = a.as_list();
  const List& right = b.as_list();
  const auto [x, y] = std::mismatch(left.begin(), left.end(), right.begin(), right.end(), equal);
  if (x == left.end() || y == right.end()) return left.size() <=> right.size();
  return order(*x, *y);
}

bool contains(const Value& container, const Value& item) {
  if (container.is_string()) return find_text(container.as_string(), item.as_string()) != std::string::npos;
  if (container.is_dict()) return find_entry(container.as_dict(), item) != nullptr;
  const Value items = iterate(container);
  return std::any_of(items.as_list().begin(), items.as_list().end(),
                     [&](const Value& other) { return equal(item, other); });
}

bool compare(std::string_view symbol, const Value& a, const Value& b) {
  if (symbol == "==") return equal(a, b);
  if (symbol == "!=") return !equal(a, b);
  if (symbol == "in") return contains(b, a);
  if (symbol == "not in") return !contains(b, a);
  const std::partial_ordering result = order(a, b);
  if (result == 0) return symbol.ends_with('=');
  return symbol.starts_with('<') ? result < 0 : result > 0;
}

Value calculate(std::string_view symbol, const Value& a, const Value& b) {
  if (symbol == "~") {
    MarkedText text = to_text(a);
    append_text(text, b);
    return Value::string(std::move(text));
  }
  if (a.is_number() && b.is_number()) {
    const bool stays_whole =
        a.is_integral() && b.is_integral() && symbol != "/" && (symbol != "**" || b.as_integer() >= 0);
    return stays_whole ? Value::integer(calculate_integers(symbol, a.as_integer(), b.as_integer()))
                       : Value::real(calculate_reals(symbol, a.as_real(), b.as_real()));
  }
  if (symbol == "+" && a.is_string() && b.is_string()) return add_strings(a, b);
  if (symbol == "+" && a.is_list() && a.type() == b.type()) {
    List items = a.as_list();
    items.insert(items.end(), b.as_list().begin(), b.as_list().end());
    return Value::list(std::move(items), a.type());
  }
  if (symbol == "*" && (a.is_string() || a.is_list()) && b.is_integral()) return repeat(a, b.as_integer());
  if (symbol == "*" && (b.is_string() || b.is_list()) && a.is_integral()) return repeat(b, a.as_integer());
  if (symbol == "%" && a.is_string()) return Value::string(format_with_percents(a.as_text(), b));
  fail_on_operands(symbol, a, b);
}

Value truncate_to_integer(const Value& number) {
  if (number.is_integral()) return Value::integer(number.as_integer());
  if (!(std::abs(number.as_real()) < 0x1p63)) fail("{} doesn't fit a 64-bit integer", number.as_real());
  return Value::integer(static_cast<int64_t>(number.as_real()));
}

size_t length(const Value& value) {
  if (value.is_string()) return count_characters(value.as_string());
  if (value.is_dict()) return value.as_dict().size();
  return value.is_undefined() ? 0 : value.as_list().size();
}

Value iterate(const Value& value) {
  if (value.is_list()) return value;
  List items;
  if (value.is_string()) {
    for_each_character(value.as_string(), [&](ByteRange range, char32_t /*code*/) {
      items.push_back(Value::string(value.as_text().slice(range)));
    });
  } else if (value.is_dict()) {
    for (const auto& entry : value.as_dict()) items.push_back(entry.first);
  } else if (!value.is_undefined()) {
    value.fail_expecting("a list, dict or string");
  }
  return Value::list(std::move(items));
}

List entries_of(const Value& dict) {
  List entries;
  for (const auto& [key, value] : dict.as_dict()) entries.push_back(Value::list({key, value}, Type::kTuple));
  return entries;
}

const Value* find_entry(const Dict& dict, const Value& key) {
  for (const auto& entry : dict) {
    if (equal(entry.first, key)) return &entry.second;
  }
  return nullptr;
}

void assign(Dict& dict, const Value& key, const Value& value) {
  const auto found =
      std::find_if(dict.begin(), dict.end(), [&](const auto& entry) { return equal(entry.first, key); });
  if (found == dict.end()) {
    dict.emplace_back(key, value);
  } else {
    found->second = value;
  }
}

Value get_attribute(const Value& object, std::string_view name) {
  object.require_defined();
  std::optional<Value> found = find_attribute(object, name);
  if (!found) found = find_item(object, Value::string(std::string(name)));
  return found ? *found : missing(object, name);
}

Value get_item(const Value& object, const Value& key) {
  object.require_defined();
  std::optional<Value> found = find_item(object, key);
  if (!found && key.is_string()) found = find_attribute(object, key.as_string());
  return found ? *found : missing(object, to_text(key).str());
}

Value get_slice(const Value& object, const Value& start, const Value& stop, const Value& step) {
  if (!object.is_string() && !object.is_list()) object.fail_expecting("a list or string to slice");
  const auto size = static_cast<int64_t>(length(object));
  const int64_t stride = step.is_none() ? 1 : std::clamp(step.as_integer(), -size - 1, size + 1);
  if (stride == 0) fail("a slice's step is zero");
  const int64_t lowest = stride > 0 ? 0 : -1;
  const int64_t highest = lowest + size;
  const auto bound = [&](const Value& index, int64_t fallback) {
    if (index.is_none()) return fallback;
    return std::clamp(index.as_integer() + (index.as_integer() < 0 ? size : 0), lowest, highest);
  };
  const int64_t first = bound(start, stride > 0 ? lowest : highest);
  const int64_t last = bound(stop, stride > 0 ? highest : lowest);
  if (object.is_string() && stride == 1)
    return Value::string(slice_characters(object.as_text(), first, std::max(first, last)));

  const Value all = iterate(object);
  List items;
  for (int64_t i = first; stride > 0 ? i < last : i > last; i += stride) items.push_back(all.as_list()[i]);
  return object.is_string() ? Value::string(join(items, {})) : Value::list(std::move(items), object.type());
}

}  // namespace ruddle::jinja
