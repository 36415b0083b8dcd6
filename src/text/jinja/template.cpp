#include "text/jinja/template.h"

#include <nlohmann/json.hpp>

#include "text/jinja/interpreter.h"
#include "text/jinja/parser.h"

namespace ruddle::jinja {
namespace {

Value convert(const nlohmann::ordered_json& json, int depth) {
  if (depth > kMaxNesting)
    fail("the JSON for a template nests deeper than the limit of {}; flatten it", kMaxNesting);
  if (json.is_string()) return Value::string(MarkedText(json.get<std::string>(), /*from_user=*/true));
  if (json.is_boolean()) return Value::boolean(json.get<bool>());
  const bool too_large = json.is_number_unsigned() && json.get<uint64_t>() > INT64_MAX;
  if (json.is_number_float() || too_large) return Value::real(json.get<double>());
  if (json.is_number()) return Value::integer(json.get<int64_t>());
  if (json.is_array()) {
    List items;
    for (const auto& item : json) items.push_back(convert(item, depth + 1));
    return Value::list(std::move(items));
  }
  if (!json.is_object()) return {};
  Dict entries;
  for (const auto& entry : json.items()) {
    entries.emplace_back(Value::string(MarkedText(entry.key(), /*from_user=*/true)),
                         convert(entry.value(), depth + 1));
  }
  return Value::dict(std::move(entries));
}

[[noreturn]] void report(const LocatedError& error, std::string_view name, std::string_view remedy) {
  fail("{}:{}:{}: {}; {}", name, error.location.line, error.location.column, error.what(), remedy);
}

}  // namespace

Template::Template(std::string_view source, std::string name) : name_(std::move(name)) {
  constexpr std::string_view kRemedy = "pass a working template with --chat-template-file";
  if (source.size() > kMaxSourceBytes) {
    fail("{} has {} bytes, over the limit of {} for a template; {}", name_, source.size(), kMaxSourceBytes,
         kRemedy);
  }
  try {
    program_ = std::make_shared<const Block>(parse(source));
  } catch (const LocatedError& error) {
    report(error, name_, kRemedy);
  }
}

MarkedText Template::render(const Variables& variables) const {
  const Budget budget;
  try {
    return Interpreter().run(*program_, variables);
  } catch (const LocatedError& error) {
    report(error, name_, "change the messages, or pass another template with --chat-template-file");
  }
}

Value from_json(const nlohmann::ordered_json& json) { return convert(json, 0); }

}  // namespace ruddle::jinja
