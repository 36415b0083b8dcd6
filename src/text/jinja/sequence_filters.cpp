// Filters that go through the items of their input.
#include <algorithm>
#include <charconv>
#include <map>

#include "base/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"

namespace ruddle::jinja {
namespace {

List items_of(const Value& value) {
  List items = iterate(value).as_list();
  Budget::spend(items.size());
  return items;
}

Value generator(List items) { return Value::list(std::move(items), Type::kGenerator); }

// Follows an `attribute` argument: none, an index, or a path such as "function.name".
Value follow(Value item, const Value& path) {
  if (path.is_none()) return item;
  if (!path.is_string()) return get_item(item, path);
  for (const Value& step : split(path.as_text(), Value::string("."), -1)) {
    const std::string& name = step.as_string();
    int64_t index = 0;
    const bool is_index =
        !name.empty() &&
        std::from_chars(name.data(), name.data() + name.size(), index).ptr == name.data() + name.size();
    item = get_item(item, is_index ? Value::integer(index) : step);
  }
  return item;
}

List follow_all(const Value& sequence, const Value& path) {
  List items = items_of(sequence);
  for (Value& item : items) item = follow(item, path);
  return items;
}

// What Jinja compares items by: an attribute, in lower case unless told otherwise.
struct SortKey {
  Value case_sensitive;
  Value path;

  Value of(const Value& item) const {
    const Value key = follow(item, path);
    return key.is_string() && !case_sensitive.truthy()
               ? Value::string(change_case(key.as_text(), Casing::kLower))
               : key;
  }
};

// Equal items keep their order.
Value sorted(const List& items, const SortKey& key, bool descending) {
  const auto precedes = [&](const Value& a, const Value& b) {
    Budget::spend();
    return !equal(a, b) && (descending ? order(b, a) : order(a, b)) < 0;
  };
  std::multimap<Value, Value, decltype(precedes)> by_key(precedes);
  for (const Value& item : items) by_key.emplace(key.of(item), item);
  List result;
  for (const auto& entry : by_key) result.push_back(entry.second);
  return Value::list(std::move(result));
}

Value as_list(const Value& self, const Arguments& /*arguments*/) { return Value::list(items_of(self)); }

Value batch(const Value& self, const Arguments& arguments) {
  const int64_t size = arguments.required(0, "linecount").as_integer();
  if (size < 1 || size > static_cast<int64_t>(kMaxRange))
    fail("a batch of {} is not from 1 to {}", size, kMaxRange);
  const Value filler = arguments.optional(1, "fill_with");
  const List items = items_of(self);
  List batches;
  for (auto next = items.begin(); next != items.end();) {
    List row(next, next + std::min<int64_t>(size, items.end() - next));
    next += std::ssize(row);
    if (!filler.is_none()) row.resize(size, filler);
    batches.push_back(Value::list(std::move(row)));
  }
  return generator(std::move(batches));
}

Value count(const Value& self, const Arguments& /*arguments*/) {
  return Value::integer(static_cast<int64_t>(length(self)));
}

Value dictsort(const Value& self, const Arguments& arguments) {
  const std::string by = arguments.optional(1, "by", Value::string("key")).as_string();
  if (by != "key" && by != "value") fail("dictsort sorts by 'key' or 'value'");
  const SortKey key{arguments.optional(0, "case_sensitive"), Value::integer(by == "key" ? 0 : 1)};
  return sorted(entries_of(self), key, arguments.optional(2, "reverse").truthy());
}

template <int kIndex>
Value end_item(const Value& self, const Arguments& /*arguments*/) {
  return get_item(iterate(self), Value::integer(kIndex));
}

Value entries(const Value& self, const Arguments& /*arguments*/) {
  return generator(self.is_undefined() ? List() : entries_of(self));
}

template <bool kLargest>
Value extreme(const Value& self, const Arguments& arguments) {
  const SortKey key{arguments.optional(0, "case_sensitive"), arguments.optional(1, "attribute")};
  return get_item(sorted(items_of(self), key, kLargest), Value::integer(0));
}

Value join_items(const Value& self, const Arguments& arguments) {
  const MarkedText separator = to_text(arguments.optional(0, "d", Value::string("")));
  return Value::string(join(follow_all(self, arguments.optional(1, "attribute")), separator));
}

Value map(const Value& self, const Arguments& arguments) {
  if (!self.truthy()) return generator({});
  List items = items_of(self);
  if (arguments.positional.empty()) {
    const Value* fallback = arguments.find("default");
    for (Value& item : items) {
      item = follow(item, arguments.required(0, "attribute"));
      if (item.is_undefined() && fallback != nullptr && !fallback->is_none()) item = *fallback;
    }
  } else {
    // Each filter that map hands on to may be map again.
    if (std::ssize(arguments.positional) > kMaxNesting) fail("map has over {} arguments", kMaxNesting);
    const Arguments rest = arguments.rest(1);
    for (Value& item : items) item = apply_filter(arguments.positional[0].as_string(), item, rest);
  }
  return generator(std::move(items));
}

Value reverse(const Value& self, const Arguments& /*arguments*/) {
  List items = items_of(self);
  std::reverse(items.begin(), items.end());
  return self.is_string() ? Value::string(join(items, {})) : generator(std::move(items));
}

// select, reject, selectattr and rejectattr
template <bool kKeepMatches, bool kByAttribute>
Value select(const Value& self, const Arguments& arguments) {
  if (!self.truthy()) return generator({});
  const Value path = kByAttribute ? arguments.required(0, "attribute") : Value();
  const Value* test = arguments.find(kByAttribute ? 1 : 0, "test");
  const Arguments rest = arguments.rest(kByAttribute ? 2 : 1);
  List items = items_of(self);
  std::erase_if(items, [&](const Value& item) {
    const Value subject = follow(item, path);
    return (test != nullptr ? apply_test(test->as_string(), subject, rest) : subject.truthy()) !=
           kKeepMatches;
  });
  return generator(std::move(items));
}

Value sort(const Value& self, const Arguments& arguments) {
  const SortKey key{arguments.optional(1, "case_sensitive"), arguments.optional(2, "attribute")};
  return sorted(items_of(self), key, arguments.optional(0, "reverse").truthy());
}

Value sum(const Value& self, const Arguments& arguments) {
  Value total = arguments.optional(1, "start", Value::integer(0));
  for (const Value& item : follow_all(self, arguments.optional(0, "attribute")))
    total = calculate("+", total, item);
  return total;
}

Value unique(const Value& self, const Arguments& arguments) {
  const SortKey key{arguments.optional(0, "case_sensitive"), arguments.optional(1, "attribute")};
  Dict seen;
  List items;
  for (const Value& item : items_of(self)) {
    assign(seen, key.of(item), {});
    if (seen.size() > items.size()) items.push_back(item);
  }
  return generator(std::move(items));
}

}  // namespace

const BuiltinTable& sequence_filters() {
  static const BuiltinTable kFilters = {
      {"batch", batch},
      {"count", count},
      {"dictsort", dictsort},
      {"first", end_item<0>},
      {"items", entries},
      {"join", join_items},
      {"last", end_item<-1>},
      {"length", count},
      {"list", as_list},
      {"map", map},
      {"max", extreme<true>},
      {"min", extreme<false>},
      {"reject", select<false, false>},
      {"rejectattr", select<false, true>},
      {"reverse", reverse},
      {"select", select<true, false>},
      {"selectattr", select<true, true>},
      {"sort", sort},
      {"sum", sum},
      {"unique", unique},
  };
  return kFilters;
}

}  // namespace ruddle::jinja
