#include "server/field.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <unordered_set>

#include "base/printable.h"
#include "server/json_text.h"

namespace ruddle::server {
namespace {

const Json kAbsent;

std::string member_path(const std::string& parent, std::string_view key) {
  return (parent.empty() ? "" : parent + ".") + printable(key, 64);
}

std::string item_path(const std::string& parent, size_t index) {
  return fmt::format("{}[{}]", parent, index);
}

std::string summary_of(const Json& value) {
  if (value.is_structured()) return value.is_array() ? "an array" : "an object";
  return printable(json_text(value), 60);
}

}  // namespace

struct Field::Document {
  Json root;
  std::unordered_set<const Json*> opened;  // Arrays and objects that were looked into.
  std::unordered_set<const Json*> asked;   // Members of those objects.
  std::unordered_set<const Json*> taken_whole;

  void collect_unread(const Json& value, const std::string& path, std::vector<std::string>& paths) const {
    if (!opened.contains(&value) || taken_whole.contains(&value)) return;
    if (value.is_array()) {
      for (size_t i = 0; i < value.size(); ++i) {
        if (value[i].is_structured()) collect_unread(value[i], item_path(path, i), paths);
      }
      return;
    }
    for (const auto& [key, member] : value.get_ref<const Json::object_t&>()) {
      if (asked.contains(&member)) {
        if (member.is_structured()) collect_unread(member, member_path(path, key), paths);
      } else if (!member.is_null()) {
        paths.push_back(member_path(path, key));
      }
    }
  }
};

Field::Field(std::shared_ptr<Document> document, const Json& value, std::string path)
    : document_(std::move(document)), value_(&value), path_(std::move(path)) {}

Field Field::parse(std::string_view body) {
  if (body.empty()) throw ApiError(400, "the body is empty; send a JSON object");
  const auto document = std::make_shared<Document>();
  document->root = parse_json(body);
  if (!document->root.is_object())
    throw ApiError(400, fmt::format("the body is {}; send a JSON object", summary_of(document->root)));
  return {document, document->root, ""};
}

Field::operator bool() const { return !value_->is_null(); }
bool Field::is_boolean() const { return value_->is_boolean(); }
bool Field::is_number() const { return value_->is_number(); }
bool Field::is_string() const { return value_->is_string(); }
bool Field::is_array() const { return value_->is_array(); }
bool Field::is_object() const { return value_->is_object(); }
bool Field::has(std::string_view key) const { return value_->contains(key); }

void Field::require(bool has_type, std::string_view type) const {
  if (has_type) return;
  reject(*this ? fmt::format("{} is not {}", summary_of(*value_), type)
               : fmt::format("{} is required", type));
}

Field Field::operator[](std::string_view key) const {
  const Json* member = &kAbsent;
  if (*this) {
    require(is_object(), "an object");
    document_->opened.insert(value_);
    if (const auto found = value_->find(key); found != value_->end()) member = &*found;
    document_->asked.insert(member);
  }
  return {document_, *member, member_path(path_, key)};
}

Field Field::any_of(std::initializer_list<std::string_view> keys) const {
  Field chosen = (*this)[*keys.begin()];
  for (const std::string_view key : keys) {
    Field other = (*this)[key];
    if (!other) continue;
    if (!chosen) {
      chosen = std::move(other);
    } else if (*other.value_ != *chosen.value_) {
      other.reject(fmt::format("it differs from {}, which means the same; give one of them", chosen.path_));
    }
  }
  return chosen;
}

std::vector<Field> Field::items() const {
  if (!*this) return {};
  require(is_array(), "an array");
  document_->opened.insert(value_);
  std::vector<Field> items;
  items.reserve(value_->size());
  for (const Json& item : *value_) items.push_back({document_, item, item_path(path_, items.size())});
  return items;
}

std::vector<std::pair<std::string, Field>> Field::members() const {
  if (!*this) return {};
  require(is_object(), "an object");
  document_->opened.insert(value_);
  std::vector<std::pair<std::string, Field>> members;
  for (const auto& [key, member] : value_->get_ref<const Json::object_t&>()) {
    document_->asked.insert(&member);
    members.emplace_back(key, Field(document_, member, member_path(path_, key)));
  }
  return members;
}

const std::string& Field::string() const {
  require(is_string(), "a string");
  return value_->get_ref<const std::string&>();
}

std::string Field::string(std::string_view fallback) const {
  return *this ? string() : std::string(fallback);
}

std::string Field::choice(std::initializer_list<std::string_view> allowed,
                          std::optional<std::string_view> fallback) const {
  if (!*this && fallback) return std::string(*fallback);
  std::string list;
  for (const std::string_view name : allowed) {
    if (is_string() && string() == name) return string();
    list += fmt::format("{}\"{}\"", list.empty() ? "" : ", ", name);
  }
  require(false, allowed.size() == 1 ? list : "one of " + list);
  return {};
}

bool Field::boolean(std::optional<bool> fallback) const {
  if (!*this && fallback) return *fallback;
  require(is_boolean(), "true or false");
  return value_->get<bool>();
}

int64_t Field::integer(int64_t least, int64_t most, std::optional<int64_t> fallback) const {
  if (!*this && fallback) return *fallback;
  std::optional<int64_t> whole;
  if (value_->is_number_float()) {
    const double real = value_->get<double>();
    if (real == std::floor(real) && std::abs(real) < 0x1p63) whole = static_cast<int64_t>(real);
  } else if (is_number() && (!value_->is_number_unsigned() || value_->get<int64_t>() >= 0)) {
    whole = value_->get<int64_t>();
  }
  if (!whole || *whole < least || *whole > most)
    require(false, fmt::format("a whole number from {} to {}", least, most));
  return *whole;
}

double Field::number(double least, double most, std::optional<double> fallback) const {
  if (!*this && fallback) return *fallback;
  if (!is_number() || value_->get<double>() < least || value_->get<double>() > most)
    require(false, fmt::format("a number from {} to {}", least, most));
  return value_->get<double>();
}

const Json& Field::json() const {
  document_->taken_whole.insert(value_);
  return *value_;
}

void Field::ignore(std::initializer_list<std::string_view> keys) const {
  for (const std::string_view key : keys) (*this)[key].json();
}

void Field::unsupported(std::string_view why, std::initializer_list<std::string_view> neutral) const {
  const auto is_this = [this](std::string_view text) { return parse_json(text) == json(); };
  if (*this && std::ranges::none_of(neutral, is_this)) reject(why);
}

void Field::reject(std::string_view problem) const { server::reject(path_, "{}", problem); }

std::vector<std::string> Field::unread() const {
  std::vector<std::string> paths;
  document_->collect_unread(document_->root, "", paths);
  return paths;
}

}  // namespace ruddle::server
