#include "formats/json_value.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/printable.h"
#include "base/units.h"

namespace ruddle {
namespace {

// docs/files.md states these.
constexpr uint64_t kMaxBytes = 256 * kMiB;
constexpr int kMaxDepth = 64;

const nlohmann::json kNull;

// Python writes these numbers, which JSON lacks. As strings, they matter only where a number is read.
std::string_view python_number_at(std::string_view text) {
  for (const std::string_view word : {"NaN", "Infinity", "-Infinity"}) {
    if (text.starts_with(word)) return word;
  }
  return {};
}

// Checks the nesting, and quotes Python's numbers.
std::string prepare(std::string_view text, std::string_view source) {
  std::string prepared;
  size_t copied = 0;
  int depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '"') in_string = !in_string;
    if (in_string) {
      i += text[i] == '\\';
      continue;
    }
    depth += (text[i] == '[' || text[i] == '{') - (text[i] == ']' || text[i] == '}');
    if (depth > kMaxDepth)
      fail("{} nests deeper than the limit of {}; get the file again", source, kMaxDepth);
    if (const std::string_view word = python_number_at(text.substr(i)); !word.empty()) {
      prepared += fmt::format("{}\"{}\"", text.substr(copied, i - copied), word);
      copied = i + word.size();
      i = copied - 1;
    }
  }
  return prepared.append(text.substr(copied));
}

void check_size(uint64_t bytes, std::string_view source) {
  if (bytes <= kMaxBytes) return;
  fail("{} has {} of JSON, and the limit is {}; get the file again", source, format_bytes(bytes),
       format_bytes(kMaxBytes));
}

}  // namespace

struct JsonValue::Document {
  std::string source;
  nlohmann::json root;
};

JsonValue::JsonValue(std::shared_ptr<const Document> document, const nlohmann::json& value, std::string key)
    : document_(std::move(document)), value_(&value), key_(std::move(key)) {}

JsonValue JsonValue::parse(std::string_view text, std::string source) {
  check_size(text.size(), source);
  if (text.starts_with("version https://git-lfs"))
    fail("{} is a Git LFS pointer; run `git lfs pull`", source);
  auto document = std::make_shared<Document>(Document{std::move(source), nullptr});
  try {
    document->root = nlohmann::json::parse(prepare(text, document->source));
  } catch (const nlohmann::json::exception& error) {
    const std::string_view reason = error.what();  // "[json.exception.parse_error.101] parse error at line"
    fail("{} is not valid JSON ({}); fix it or get it again", document->source,
         printable(reason.substr(reason.find(' ') + 1)));
  }
  return {document, document->root, "the top level"};
}

JsonValue JsonValue::read(const Path& path) {
  std::error_code error;
  if (const auto size = std::filesystem::file_size(path, error); !error) check_size(size, path.string());
  return parse(read_text_file(path), path.string());
}

JsonValue JsonValue::read_if_present(const Path& path) {
  std::error_code error;
  return std::filesystem::exists(path, error) ? read(path) : parse("null", path.string());
}

JsonValue::operator bool() const { return !value_->is_null(); }
bool JsonValue::is_string() const { return value_->is_string(); }
bool JsonValue::is_array() const { return value_->is_array(); }
bool JsonValue::has(std::string_view key) const { return value_->contains(key); }

JsonValue JsonValue::operator[](std::string_view key) const {
  require(value_->is_null() || value_->is_object(), "an object");
  const auto found = value_->find(key);
  return {document_, found == value_->end() ? kNull : *found, std::string(key)};
}

std::vector<JsonValue> JsonValue::items() const {
  require(value_->is_null() || value_->is_array(), "a list");
  std::vector<JsonValue> items;
  items.reserve(value_->size());
  for (const nlohmann::json& item : *value_) items.push_back({document_, item, key_});
  return items;
}

std::vector<JsonValue> JsonValue::members() const {
  require(value_->is_null() || value_->is_object(), "an object");
  std::vector<JsonValue> members;
  members.reserve(value_->size());
  for (const auto& member : value_->items()) members.push_back({document_, member.value(), member.key()});
  return members;
}

std::string JsonValue::string(std::optional<std::string_view> fallback) const {
  if (value_->is_null() && fallback) return std::string(*fallback);
  require(value_->is_string(), "a string");
  return value_->get<std::string>();
}

int64_t JsonValue::integer(std::optional<int64_t> fallback) const {
  if (value_->is_null() && fallback) return *fallback;
  const double number = real();  // Some writers spell 8192 as 8192.0.
  require(number == std::floor(number) && std::abs(number) <= 0x1p53, "an integer");
  return static_cast<int64_t>(number);
}

double JsonValue::real(std::optional<double> fallback) const {
  if (value_->is_null() && fallback) return *fallback;
  require(value_->is_number(), "a number");
  return value_->get<double>();
}

bool JsonValue::boolean(std::optional<bool> fallback) const {
  if (value_->is_null() && fallback) return *fallback;
  require(value_->is_boolean(), "true or false");
  return value_->get<bool>();
}

void JsonValue::reject(std::string_view problem) const {
  fail("{}: {} is {}{}", document_->source, printable(key_),
       value_->is_null() ? "missing" : printable(value_->dump(), 200), problem);
}

void JsonValue::require(bool has_type, std::string_view type) const {
  if (!has_type) reject(fmt::format(", but must be {}; fix the file or get it again", type));
}

}  // namespace ruddle
