// A tool that the model may call, and the JSON side of its arguments.
#pragma once

#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace ruddle {

// What a schema allows, for formats that write every value as bare text.
struct ValueTypes {
  enum : unsigned { kString = 1, kNumber = 2, kBoolean = 4, kNull = 8, kArray = 16, kObject = 32, kAny = 63 };

  unsigned allowed = kAny;
  // A grammar can enforce a string's length or pattern only on a JSON string, so the value may be in quotes.
  bool quoted = false;

  bool only_string() const { return allowed == kString && !quoted; }
  // The JSON value that `text` spells if that is of an allowed type, and otherwise `text` as a JSON string.
  std::string to_json(std::string_view text) const;
};

struct Tool {
  struct Parameter {
    std::string name;
    ValueTypes types;
    bool required = false;
    bool any_value = false;            // The schema asks for nothing but its types.
    std::string pointer;               // To its schema, within the tool's.
    std::vector<std::string> choices;  // If it is one of these strings.
  };

  // `parameters_schema` is the JSON schema of an object. Null stands for a tool without parameters.
  Tool(std::string tool_name, std::string tool_description, const nlohmann::ordered_json& parameters_schema,
       bool is_strict = false);

  const Parameter* find_parameter(std::string_view key) const;
  // The schema as JSON text, in a form that allows nothing but an object.
  std::string object_schema() const;

  std::string name;
  std::string description;
  std::shared_ptr<const nlohmann::ordered_json> schema;
  bool strict;  // Arguments must match the schema, whatever the model prefers.
  std::vector<Parameter> parameters;
  // A keyword that constrains the parameters together, such as "oneOf", or nothing.
  std::string joint_keyword;
};

const Tool* find_tool(std::span<const Tool> tools, std::string_view name);

// The inside of a JSON string.
std::string escape_json(std::string_view text);
// The text of a JSON string, given with its quotes.
std::optional<std::string> unescape_json(std::string_view literal);

}  // namespace ruddle
