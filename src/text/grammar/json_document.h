// JSON as a schema needs it: members in their order, numbers as they were written, and a way up for paths.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace ruddle::grammar {

struct Json {
  enum class Type { kNull, kBoolean, kNumber, kString, kArray, kObject };

  Type type = Type::kNull;
  std::string text;  // A string's value, or how another scalar is written.
  std::string key;   // In the parent; an array's are "0", "1" and so on.
  const Json* parent = nullptr;
  std::vector<const Json*> children;          // Of a repeated key, only the last.
  std::map<std::string_view, size_t> places;  // Of the children, by key.

  const Json* find(std::string_view child_key) const;
  bool is(bool value) const { return type == Type::kBoolean && (text == "true") == value; }
  // Such as "#/properties/city".
  std::string path() const;
  // Nothing if the JSON pointer leads nowhere.
  const Json* follow(std::string_view pointer) const;
};

// All the values, the root first. Throws TooLarge past the limits, and an Error for text that isn't JSON.
std::vector<std::unique_ptr<Json>> parse_json(std::string_view text);

}  // namespace ruddle::grammar
