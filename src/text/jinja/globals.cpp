#include <ctime>
#include <mutex>

#include "base/error.h"
#include "base/printable.h"
#include "text/jinja/builtins.h"
#include "text/jinja/limits.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"

namespace ruddle::jinja {
namespace {

Value range(const Arguments& arguments) {
  const bool has_start = arguments.positional.size() > 1;
  int64_t next = has_start ? arguments.positional[0].as_integer() : 0;
  const int64_t stop = arguments.required(has_start ? 1 : 0, "stop").as_integer();
  const int64_t step = arguments.optional(2, "step", Value::integer(1)).as_integer();
  if (step == 0) fail("a range's step is zero");
  List items;
  while (step > 0 ? next < stop : next > stop) {
    if (items.size() == kMaxRange) fail("a range is longer than the limit of {}", kMaxRange);
    items.push_back(Value::integer(next));
    if (__builtin_add_overflow(next, step, &next)) break;
  }
  return Value::list(std::move(items));
}

Value raise_exception(const Arguments& arguments) {
  constexpr size_t kMaxMessageBytes = 600;
  fail("the template refuses this conversation: \"{}\"",
       printable(to_text(arguments.required(0, "message")).str(), kMaxMessageBytes));
}

std::tm local_time() {
  static std::mutex mutex;  // std::localtime returns a shared buffer.
  const std::scoped_lock lock(mutex);
  const std::time_t now = std::time(nullptr);
  return *std::localtime(&now);
}

Value strftime_now(const Arguments& arguments) {
  constexpr size_t kMaxBytesPerDirective = 32;
  const std::string& format = arguments.required(0, "format").as_string();
  check_text_size(format.size() * kMaxBytesPerDirective);
  const std::tm now = local_time();
  std::string text(format.size() * kMaxBytesPerDirective + 1, '\0');
  text.resize(std::strftime(text.data(), text.size(), format.c_str(), &now));
  return Value::string(std::move(text));
}

}  // namespace

Dict dict_from(const Arguments& arguments) {
  Dict dict;
  for (const Value& source : arguments.positional) {
    for (const Value& entry : source.is_dict() ? entries_of(source) : source.as_list()) {
      const List& pair = entry.as_list();
      if (pair.size() != 2) fail("expected a key and a value, found {} items", pair.size());
      assign(dict, pair[0], pair[1]);
    }
  }
  for (const auto& [name, value] : arguments.named) assign(dict, Value::string(name), value);
  return dict;
}

Variables global_functions() {
  return {
      {"dict", Value::function([](const Arguments& arguments) { return Value::dict(dict_from(arguments)); })},
      {"raise_exception", Value::function(raise_exception)},
      {"range", Value::function(range)},
      {"strftime_now", Value::function(strftime_now)},
  };
}

Value apply_filter(std::string_view name, const Value& value, const Arguments& arguments) {
  for (const BuiltinTable* table : {&scalar_filters(), &sequence_filters()}) {
    if (const auto found = table->find(name); found != table->end()) return found->second(value, arguments);
  }
  fail("the filter '{}' is not supported", printable(name));
}

}  // namespace ruddle::jinja
