// Reads the JSON files that come with a model, with errors that name the file and the key.
#pragma once

#include <cstdint>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"

namespace ruddle {

// A place in a document, which it keeps alive. An absent member counts as null, and so do all of its own.
// Each getter fails on another type, and on null unless it has a fallback.
class JsonValue {
 public:
  // `source` names the text in messages.
  static JsonValue parse(std::string_view text, std::string source);
  static JsonValue read(const Path& path);
  static JsonValue read_if_present(const Path& path);

  explicit operator bool() const;  // Not null.
  bool is_string() const;
  bool is_array() const;
  bool has(std::string_view key) const;  // Even as an explicit null.
  JsonValue operator[](std::string_view key) const;

  // Both are empty for null.
  std::vector<JsonValue> items() const;
  std::vector<JsonValue> members() const;
  const std::string& key() const { return key_; }  // That of the member, or of the array that holds the item.

  std::string string(std::optional<std::string_view> fallback = {}) const;
  int64_t integer(std::optional<int64_t> fallback = {}) const;
  double real(std::optional<double> fallback = {}) const;
  bool boolean(std::optional<bool> fallback = {}) const;

  // Fails with "FILE: KEY is VALUE" and then `problem`.
  [[noreturn]] void reject(std::string_view problem) const;

 private:
  struct Document;
  JsonValue(std::shared_ptr<const Document> document, const nlohmann::json& value, std::string key);
  void require(bool has_type, std::string_view type) const;

  std::shared_ptr<const Document> document_;
  const nlohmann::json* value_;
  std::string key_;
};

}  // namespace ruddle
