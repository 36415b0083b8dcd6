// The typed keys and values at the head of a GGUF file.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/printable.h"

namespace ruddle {

// As numbered in the file.
enum class ValueType : uint32_t {
  kUint8,
  kInt8,
  kUint16,
  kInt16,
  kUint32,
  kInt32,
  kFloat32,
  kBool,
  kString,
  kArray,
  kUint64,
  kInt64,
  kFloat64,
};

// A scalar, or an array of one type. A scalar is held as one element.
struct MetadataValue {
  using Integers = std::vector<int64_t>;  // Booleans too.
  using Reals = std::vector<double>;
  using Strings = std::vector<std::string>;
  using Arrays = std::vector<MetadataValue>;

  ValueType type = ValueType::kUint32;  // Of the elements, as stored.
  bool is_array = false;
  std::variant<Integers, Reals, Strings, Arrays> elements;

  static MetadataValue integer(int64_t value, ValueType type = ValueType::kUint32);
  static MetadataValue real(double value);
  static MetadataValue boolean(bool value);
  static MetadataValue string(std::string value);
  static MetadataValue integers(Integers values);  // Stored as int32.
  static MetadataValue reals(Reals values);        // Stored as float32.
  static MetadataValue strings(Strings values);

  size_t size() const;
  std::string type_name() const;  // "uint32", "string[49152]"
  // One line for people: control characters are escaped, and long strings and arrays cut short.
  std::string summary() const;
};

// Each getter is empty when the key is absent, and fails, naming the key, when it has another type.
// Integers may be of any width, and also serve as reals.
class Metadata {
 public:
  using Entries = std::map<std::string, MetadataValue, std::less<>>;

  const Entries& entries() const { return entries_; }
  const MetadataValue* find(std::string_view key) const;
  bool contains(std::string_view key) const { return find(key) != nullptr; }

  std::optional<int64_t> integer(std::string_view key) const;
  std::optional<double> real(std::string_view key) const;
  std::optional<bool> boolean(std::string_view key) const;
  std::optional<std::string> string(std::string_view key) const;
  std::span<const int64_t> integers(std::string_view key) const;
  std::span<const double> reals(std::string_view key) const;
  std::span<const std::string> strings(std::string_view key) const;

  void set(std::string key, MetadataValue value);
  void erase(std::string_view key);
  // llama.cpp's --override-kv: KEY=TYPE:VALUE, where TYPE is int, float, bool or str.
  void apply_override(std::string_view assignment);

 private:
  Entries entries_;
};

}  // namespace ruddle
