#include "text/reply/tool.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/strings.h"
#include "text/reply/lookahead.h"

namespace ruddle {
namespace {

using Json = nlohmann::ordered_json;

// Schemas may refer to themselves, and to one part many times.
constexpr int kMostSchemaVisits = 256;

const Json* member(const Json& object, const char* key) {
  const auto found = object.find(key);
  return found == object.end() ? nullptr : &*found;
}

const Json* referred_schema(const Json& schema, const Json& root) {
  const Json* reference = member(schema, "$ref");
  if (reference == nullptr || !reference->is_string()) return nullptr;
  const auto& target = reference->get_ref<const std::string&>();
  try {
    return target.starts_with('#') ? &root.at(Json::json_pointer(target.substr(1))) : nullptr;
  } catch (const Json::exception&) {
    return nullptr;
  }
}

unsigned type_named(const Json& name) {
  if (name == "string") return ValueTypes::kString;
  if (name == "number" || name == "integer") return ValueTypes::kNumber;
  if (name == "boolean") return ValueTypes::kBoolean;
  if (name == "null") return ValueTypes::kNull;
  if (name == "array") return ValueTypes::kArray;
  return name == "object" ? ValueTypes::kObject : ValueTypes::kAny;
}

unsigned type_of(const Json& value) { return type_named(value.type_name()); }

// A lone value counts as a list of one.
template <class TypeOf>
unsigned any_of(const Json* list, const TypeOf& type_of_item) {
  if (list == nullptr) return ValueTypes::kAny;
  unsigned types = 0;
  for (const Json& item : *list) types |= type_of_item(item);
  return types;
}

unsigned allowed_types(const Json& schema, const Json& root, int& visits) {
  if (++visits > kMostSchemaVisits) return ValueTypes::kAny;
  const auto of_part = [&](const Json& part) { return allowed_types(part, root, visits); };
  unsigned types = any_of(member(schema, "type"), type_named) & any_of(member(schema, "enum"), type_of) &
                   any_of(member(schema, "anyOf"), of_part) & any_of(member(schema, "oneOf"), of_part);
  if (const Json* constant = member(schema, "const")) types &= type_of(*constant);
  if (const Json* referred = referred_schema(schema, root)) types &= of_part(*referred);
  if (const Json* parts = member(schema, "allOf")) {
    for (const Json& part : *parts) types &= of_part(part);
  }
  return types;
}

// The first keyword that constrains a value and isn't among `known`, or nothing.
std::string other_keyword(const Json& schema, std::initializer_list<std::string_view> known) {
  constexpr std::array<std::string_view, 11> kAnnotations = {
      "title", "description", "default",     "examples",   "$comment", "$schema",
      "$id",   "$defs",       "definitions", "deprecated", "nullable"};
  if (!schema.is_object()) return "";
  for (const auto& [key, value] : schema.get_ref<const Json::object_t&>()) {
    if (std::ranges::count(known, key) == 0 && std::ranges::count(kAnnotations, key) == 0) return key;
  }
  return "";
}

// Whether the schema asks for nothing but a type, or one of several.
bool is_unconstrained(const Json& schema) {
  const Json* alternatives = member(schema, "anyOf");
  return other_keyword(schema, {"type", "anyOf"}).empty() &&
         (alternatives == nullptr ||
          std::all_of(alternatives->begin(), alternatives->end(), is_unconstrained));
}

std::vector<std::string> string_choices(const Json& schema) {
  const Json* values = member(schema, schema.contains("enum") ? "enum" : "const");
  if (values == nullptr || !other_keyword(schema, {"type", "enum", "const"}).empty()) return {};
  std::vector<std::string> choices;
  for (const Json& value : *values) {
    if (!value.is_string()) return {};
    choices.push_back(value.get<std::string>());
  }
  return choices;
}

Tool::Parameter describe_parameter(const std::string& key, const Json& property, const Json& root,
                                   bool strict) {
  int visits = 0;
  Tool::Parameter parameter{.name = key, .types = {allowed_types(property, root, visits)}};
  const Json* referred = referred_schema(property, root);
  const Json& own = referred != nullptr && other_keyword(property, {"$ref"}).empty() ? *referred : property;
  parameter.choices = string_choices(own);
  const unsigned allowed = parameter.types.allowed;
  parameter.any_value = is_unconstrained(own);
  const bool is_free_text = parameter.any_value && (allowed & ValueTypes::kNumber) == 0;
  parameter.types.quoted =
      strict && (allowed & ValueTypes::kString) != 0 && parameter.choices.empty() && !is_free_text;
  return parameter;
}

// Of a valid JSON text.
unsigned type_starting_with(char first) {
  if (first == '"') return ValueTypes::kString;
  if (first == '{') return ValueTypes::kObject;
  if (first == '[') return ValueTypes::kArray;
  if (first == 'n') return ValueTypes::kNull;
  return first == 't' || first == 'f' ? ValueTypes::kBoolean : ValueTypes::kNumber;
}

}  // namespace

std::string ValueTypes::to_json(std::string_view text) const {
  std::string_view value = trimmed(text);
  // Templates print these as Python does, and models follow them.
  if (value == "True") value = "true";
  if (value == "False") value = "false";
  if (value == "None") value = "null";
  const unsigned written_as_json = quoted ? allowed : allowed & ~kString;
  // The JSON library would skip a byte-order mark.
  if (!value.empty() && static_cast<unsigned char>(value[0]) < 0x80 &&
      (type_starting_with(value[0]) & written_as_json) != 0 && Json::accept(value))
    return std::string(value);
  return '"' + escape_json(text) + '"';
}

Tool::Tool(std::string tool_name, std::string tool_description, const Json& parameters_schema, bool is_strict)
    : name(std::move(tool_name)),
      description(std::move(tool_description)),
      schema(std::make_shared<const Json>(parameters_schema.is_null()
                                              ? Json{{"type", "object"}, {"properties", Json::object()}}
                                              : parameters_schema)),
      strict(is_strict) {
  const Json* referred = referred_schema(*schema, *schema);
  const Json& object = referred != nullptr ? *referred : *schema;
  const Json* properties = member(object, "properties");
  const Json* required = member(object, "required");
  joint_keyword = other_keyword(object, {"type", "properties", "required", "additionalProperties"});
  if (properties == nullptr || !properties->is_object()) return;
  const Json::json_pointer base(referred != nullptr ? schema->at("$ref").get<std::string>().substr(1) : "");
  for (const auto& [key, property] : properties->get_ref<const Json::object_t&>()) {
    Parameter& parameter = parameters.emplace_back(describe_parameter(key, property, *schema, strict));
    parameter.required =
        required != nullptr && std::find(required->begin(), required->end(), Json(key)) != required->end();
    parameter.pointer = (base / "properties" / key).to_string();
  }
}

std::string Tool::object_schema() const {
  Json object = *schema;
  if (!object.contains("$ref")) object["type"] = "object";
  return object.dump();
}

const Tool::Parameter* Tool::find_parameter(std::string_view key) const {
  const auto found = std::ranges::find(parameters, key, &Parameter::name);
  return found == parameters.end() ? nullptr : &*found;
}

const Tool* find_tool(std::span<const Tool> tools, std::string_view name) {
  const auto found = std::ranges::find(tools, name, &Tool::name);
  return found == tools.end() ? nullptr : &*found;
}

std::string escape_json(std::string_view text) {
  constexpr std::string_view kSpecial = "\"\\\n\r\t";
  constexpr std::string_view kLetters = "\"\\nrt";
  std::string escaped;
  for (const char c : text) {
    if (const size_t at = kSpecial.find(c); at != std::string_view::npos) {
      escaped += {'\\', kLetters[at]};
    } else if (static_cast<unsigned char>(c) < ' ') {
      escaped += fmt::format("\\u{:04x}", static_cast<int>(c));
    } else {
      escaped += c;
    }
  }
  return escaped;
}

std::optional<std::string> unescape_json(std::string_view literal) {
  if (!literal.starts_with('"')) return std::nullopt;
  const Json value = Json::parse(literal, nullptr, false);
  return value.is_string() ? std::optional(value.get<std::string>()) : std::nullopt;
}

}  // namespace ruddle
