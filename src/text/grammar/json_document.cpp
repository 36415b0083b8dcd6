#include "text/grammar/json_document.h"

#include <nlohmann/json.hpp>

#include "base/printable.h"
#include "text/grammar/limits.h"

namespace ruddle::grammar {
namespace {

using Type = Json::Type;

// The events of nlohmann's parser.
class Reader {
 public:
  std::vector<std::unique_ptr<Json>> values;

  bool null() { return add(Type::kNull, "null"); }
  bool boolean(bool value) { return add(Type::kBoolean, value ? "true" : "false"); }
  bool number_integer(int64_t value) { return add(Type::kNumber, std::to_string(value)); }
  bool number_unsigned(uint64_t value) { return add(Type::kNumber, std::to_string(value)); }
  bool number_float(double, const std::string& text) { return add(Type::kNumber, text); }
  bool string(std::string& text) { return add(Type::kString, text); }
  static bool binary(nlohmann::json::binary_t&) { return false; }
  bool start_object(size_t) { return open(Type::kObject); }
  bool start_array(size_t) { return open(Type::kArray); }
  bool end_object() { return end_array(); }

  bool end_array() {
    open_.pop_back();
    return true;
  }

  bool key(std::string& text) {
    key_ = text;
    return true;
  }

  static bool parse_error(size_t, const std::string&, const nlohmann::json::exception& error) {
    const std::string_view reason = error.what();  // "[json.exception.parse_error.101] parse error at line"
    fail("the JSON schema is not valid JSON ({})", printable(reason.substr(reason.find(' ') + 1), 200));
  }

 private:
  bool add(Type type, std::string text) {
    if (values.size() == kMostSchemaValues)
      throw TooLarge(
          fmt::format("the JSON schema has more values than the limit of {}; shorten it", kMostSchemaValues));
    Json& value = *values.emplace_back(std::make_unique<Json>(Json{type, std::move(text)}));
    if (open_.empty()) return true;
    Json& parent = *open_.back();
    value.parent = &parent;
    value.key = parent.type == Type::kArray ? std::to_string(parent.children.size()) : key_;
    const auto [place, is_new] = parent.places.emplace(value.key, parent.children.size());
    if (is_new) parent.children.emplace_back();
    parent.children[place->second] = &value;
    return true;
  }

  bool open(Type type) {
    if (open_.size() == kMostNesting)
      throw TooLarge(
          fmt::format("the JSON schema nests deeper than the limit of {}; use $ref", kMostNesting));
    add(type, "");
    open_.push_back(values.back().get());
    return true;
  }

  std::vector<Json*> open_;
  std::string key_;
};

}  // namespace

const Json* Json::find(std::string_view child_key) const {
  const auto place = places.find(child_key);
  return place == places.end() ? nullptr : children[place->second];
}

std::string Json::path() const { return parent == nullptr ? "#" : parent->path() + "/" + printable(key, 60); }

const Json* Json::follow(std::string_view pointer) const {
  const Json* value = this;
  while (value != nullptr && pointer.starts_with('/')) {
    std::string step;
    for (pointer.remove_prefix(1); !pointer.empty() && pointer[0] != '/';) {
      const bool escaped = pointer.starts_with("~0") || pointer.starts_with("~1");
      step += !escaped ? pointer[0] : pointer[1] == '0' ? '~' : '/';
      pointer.remove_prefix(escaped ? 2 : 1);
    }
    value = value->find(step);
  }
  return pointer.empty() ? value : nullptr;
}

std::vector<std::unique_ptr<Json>> parse_json(std::string_view text) {
  if (text.size() > kMostSourceBytes) {
    throw TooLarge(fmt::format("the JSON schema has {}, and the limit is {}; shorten it",
                               format_bytes(text.size()), format_bytes(kMostSourceBytes)));
  }
  Reader reader;
  nlohmann::json::sax_parse(text, &reader);
  return std::move(reader.values);
}

}  // namespace ruddle::grammar
