// Reads a request's JSON, with errors that name the field and a record of what was never read.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "server/api_error.h"

namespace ruddle::server {

// A place in a request's body, which it keeps alive. An absent member counts as null, and so do all of its
// own. Each getter gives a 400 for another type, and for null unless it has a fallback.
class Field {
 public:
  // The body must be a JSON object.
  static Field parse(std::string_view body);

  explicit operator bool() const;  // Not null.
  bool is_boolean() const;
  bool is_number() const;
  bool is_string() const;
  bool is_array() const;
  bool is_object() const;
  bool has(std::string_view key) const;              // Even as an explicit null.
  const std::string& path() const { return path_; }  // "messages[2].content"

  // Marks the member as read. Once an object has been asked for one member, its others count as unread.
  Field operator[](std::string_view key) const;
  // The member that is present, of several spellings of one thing. Two that differ are refused.
  Field any_of(std::initializer_list<std::string_view> keys) const;
  // Both are empty for null.
  std::vector<Field> items() const;
  std::vector<std::pair<std::string, Field>> members() const;

  const std::string& string() const;
  std::string string(std::string_view fallback) const;
  // One of these strings, or else the fallback for null.
  std::string choice(std::initializer_list<std::string_view> allowed,
                     std::optional<std::string_view> fallback = {}) const;
  bool boolean(std::optional<bool> fallback = {}) const;
  int64_t integer(int64_t least, int64_t most, std::optional<int64_t> fallback = {}) const;  // 5.0 is 5.
  double number(double least, double most, std::optional<double> fallback = {}) const;
  // The value as it came, for a schema or a tool. All of it counts as read.
  const Json& json() const;

  // Accepts members that can't change the answer, such as "user".
  void ignore(std::initializer_list<std::string_view> keys) const;
  // Refuses a feature that Ruddle lacks, unless it is null or one of the `neutral` values, each JSON text.
  void unsupported(std::string_view why, std::initializer_list<std::string_view> neutral = {}) const;
  // A 400, whose message is "PATH: PROBLEM".
  [[noreturn]] void reject(std::string_view problem) const;

  // The paths of the members, anywhere in the body, that aren't null and that nobody has asked for.
  std::vector<std::string> unread() const;

 private:
  struct Document;
  Field(std::shared_ptr<Document> document, const Json& value, std::string path);
  void require(bool has_type, std::string_view type) const;

  std::shared_ptr<Document> document_;
  const Json* value_;
  std::string path_;
};

}  // namespace ruddle::server
