#include "formats/metadata.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/strings.h"

namespace ruddle {
namespace {

using Integers = MetadataValue::Integers;
using Reals = MetadataValue::Reals;
using Strings = MetadataValue::Strings;

constexpr std::array kTypeNames = {"uint8", "int8",   "uint16", "int16",  "uint32", "int32",  "float32",
                                   "bool",  "string", "array",  "uint64", "int64",  "float64"};
constexpr size_t kElementsInSummary = 6;

struct ElementSummary {
  ValueType type;

  std::string operator()(int64_t value) const {
    if (type == ValueType::kBool) return value != 0 ? "true" : "false";
    return type == ValueType::kUint64 ? std::to_string(static_cast<uint64_t>(value)) : std::to_string(value);
  }
  std::string operator()(double value) const {
    return type == ValueType::kFloat32 ? fmt::format("{}", static_cast<float>(value))
                                       : fmt::format("{}", value);
  }
  std::string operator()(const std::string& value) const { return '"' + printable(value, 60) + '"'; }
  std::string operator()(const MetadataValue& value) const { return value.summary(); }
};

template <class Elements>
std::span<const typename Elements::value_type> elements_of(const Metadata& metadata, std::string_view key,
                                                           bool array, std::string_view expected) {
  const MetadataValue* value = metadata.find(key);
  // Writers pick any element type for an empty array.
  if (value == nullptr || (array && value->size() == 0)) return {};
  const auto* elements = std::get_if<Elements>(&value->elements);
  if (elements == nullptr || value->is_array != array) {
    fail("metadata key {} is a {} where {} is expected; convert the model again", key, value->type_name(),
         expected);
  }
  return *elements;
}

template <class Elements>
std::optional<typename Elements::value_type> scalar_of(const Metadata& metadata, std::string_view key,
                                                       std::string_view expected) {
  const auto elements = elements_of<Elements>(metadata, key, false, expected);
  if (elements.empty()) return std::nullopt;
  return elements.front();
}

std::optional<MetadataValue> parse_typed_value(std::string_view text) {
  if (text.starts_with("str:")) return MetadataValue::string(std::string(text.substr(4)));
  if (text == "bool:true" || text == "bool:false") return MetadataValue::boolean(text == "bool:true");
  if (const auto number = text.starts_with("int:") ? as_number<int64_t>(text.substr(4)) : std::nullopt) {
    return MetadataValue::integer(*number, ValueType::kInt64);
  }
  if (const auto number = text.starts_with("float:") ? as_number<double>(text.substr(6)) : std::nullopt) {
    return MetadataValue::real(*number);
  }
  return std::nullopt;
}

}  // namespace

MetadataValue MetadataValue::integer(int64_t value, ValueType type) { return {type, false, Integers{value}}; }

MetadataValue MetadataValue::real(double value) { return {ValueType::kFloat32, false, Reals{value}}; }

MetadataValue MetadataValue::boolean(bool value) { return integer(value, ValueType::kBool); }

MetadataValue MetadataValue::string(std::string value) {
  return {ValueType::kString, false, Strings{std::move(value)}};
}

MetadataValue MetadataValue::integers(Integers values) {
  return {ValueType::kInt32, true, std::move(values)};
}

MetadataValue MetadataValue::reals(Reals values) { return {ValueType::kFloat32, true, std::move(values)}; }

MetadataValue MetadataValue::strings(Strings values) { return {ValueType::kString, true, std::move(values)}; }

size_t MetadataValue::size() const {
  return std::visit([](const auto& values) { return values.size(); }, elements);
}

std::string MetadataValue::type_name() const {
  const std::string name = kTypeNames.at(static_cast<size_t>(type));
  return is_array ? fmt::format("{}[{}]", name, size()) : name;
}

std::string MetadataValue::summary() const {
  std::string text;
  for (size_t i = 0; i < std::min(size(), kElementsInSummary); ++i) {
    if (i > 0) text += ", ";
    text += std::visit([&](const auto& values) { return ElementSummary{type}(values[i]); }, elements);
  }
  if (size() > kElementsInSummary) text += ", ...";
  return is_array ? '[' + text + ']' : text;
}

const MetadataValue* Metadata::find(std::string_view key) const {
  const auto found = entries_.find(key);
  return found == entries_.end() ? nullptr : &found->second;
}

std::optional<int64_t> Metadata::integer(std::string_view key) const {
  return scalar_of<Integers>(*this, key, "an integer");
}

std::optional<double> Metadata::real(std::string_view key) const {
  const MetadataValue* value = find(key);
  if (value != nullptr && std::holds_alternative<Integers>(value->elements)) {
    return scalar_of<Integers>(*this, key, "a number");
  }
  return scalar_of<Reals>(*this, key, "a number");
}

std::optional<bool> Metadata::boolean(std::string_view key) const {
  const auto value = scalar_of<Integers>(*this, key, "a bool");
  return value ? std::optional(*value != 0) : std::nullopt;
}

std::optional<std::string> Metadata::string(std::string_view key) const {
  return scalar_of<Strings>(*this, key, "a string");
}

std::span<const int64_t> Metadata::integers(std::string_view key) const {
  return elements_of<Integers>(*this, key, true, "an array of integers");
}

std::span<const double> Metadata::reals(std::string_view key) const {
  return elements_of<Reals>(*this, key, true, "an array of floats");
}

std::span<const std::string> Metadata::strings(std::string_view key) const {
  return elements_of<Strings>(*this, key, true, "an array of strings");
}

void Metadata::set(std::string key, MetadataValue value) {
  entries_.insert_or_assign(std::move(key), std::move(value));
}

void Metadata::erase(std::string_view key) { entries_.erase(std::string(key)); }

void Metadata::apply_override(std::string_view assignment) {
  const size_t equals = assignment.find('=');
  const bool has_key = equals != 0 && equals != std::string_view::npos;
  auto value = has_key ? parse_typed_value(assignment.substr(equals + 1)) : std::nullopt;
  if (!value) {
    fail("can't read --override-kv {}; write KEY=TYPE:VALUE, where TYPE is int, float, bool or str",
         printable(assignment));
  }
  set(std::string(assignment.substr(0, equals)), std::move(*value));
}

}  // namespace ruddle
