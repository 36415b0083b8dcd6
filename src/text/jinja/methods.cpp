// Python's methods of str, list and dict, less those that change their object.
#include <algorithm>

#include "base/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/formatting.h"
#include "text/jinja/operators.h"
#include "text/jinja/strings.h"

namespace ruddle::jinja {
namespace {

constexpr size_t kNotFound = std::string_view::npos;

// The part of a string that the optional `start` and `end` arguments of a search select.
Value search_window(const Value& self, const Arguments& arguments) {
  if (arguments.positional.size() < 2) return self;
  return get_slice(self, arguments.optional(1, "start"), arguments.optional(2, "end"), {});
}

template <Side kSide>
bool has_affix(std::string_view text, std::string_view affix) {
  Budget::spend_on_bytes(affix.size());
  return kSide == Side::kLeft ? text.starts_with(affix) : text.ends_with(affix);
}

template <Side kSide>
Value test_affix(const Value& self, const Arguments& arguments) {
  const Value window = search_window(self, arguments);
  const Value& wanted = arguments.required(0, "affix");
  const List choices = wanted.is_list() ? wanted.as_list() : List{wanted};
  return Value::boolean(std::any_of(choices.begin(), choices.end(), [&](const Value& affix) {
    return has_affix<kSide>(window.as_string(), affix.as_string());
  }));
}

template <Side kSide>
Value remove_affix(const Value& self, const Arguments& arguments) {
  const MarkedText& text = self.as_text();
  const std::string& affix = arguments.required(0, "affix").as_string();
  if (!has_affix<kSide>(text.str(), affix)) return self;
  const size_t begin = kSide == Side::kLeft ? affix.size() : 0;
  return Value::string(text.slice({begin, begin + text.size() - affix.size()}));
}

template <Side kFrom>
Value find(const Value& self, const Arguments& arguments) {
  const Value window = search_window(self, arguments);
  const std::string_view text = window.as_string();
  const std::string& part = arguments.required(0, "sub").as_string();
  const size_t offset = kFrom == Side::kLeft ? find_text(text, part) : find_last_text(text, part);
  if (offset == kNotFound) return Value::integer(-1);
  const Value start = arguments.optional(1, "start");
  const size_t skipped = start.is_none() ? 0 : length(get_slice(self, {}, start, {}));
  return Value::integer(static_cast<int64_t>(skipped + count_characters(text.substr(0, offset))));
}

template <Side kFrom>
Value find_or_fail(const Value& self, const Arguments& arguments) {
  Value index = find<kFrom>(self, arguments);
  if (index.as_integer() < 0) fail("the substring was not found");
  return index;
}

Value count_text(const Value& self, const Arguments& arguments) {
  const Value window = search_window(self, arguments);
  const Value& part = arguments.required(0, "sub");
  const size_t count =
      part.as_text().empty() ? length(window) + 1 : split(window.as_text(), part, -1).size() - 1;
  return Value::integer(static_cast<int64_t>(count));
}

template <Side kFrom>
Value split_text(const Value& self, const Arguments& arguments) {
  const int64_t limit = arguments.optional(1, "maxsplit", Value::integer(-1)).as_integer();
  return Value::list(split(self.as_text(), arguments.optional(0, "sep"), limit, kFrom));
}

template <Side kFrom>
Value partition(const Value& self, const Arguments& arguments) {
  const MarkedText& text = self.as_text();
  const std::string& separator = arguments.required(0, "sep").as_string();
  const size_t at =
      kFrom == Side::kLeft ? find_text(text.str(), separator) : find_last_text(text.str(), separator);
  const size_t edge = kFrom == Side::kLeft ? text.size() : 0;
  const ByteRange middle = at == kNotFound ? ByteRange{edge, edge} : ByteRange{at, at + separator.size()};
  return Value::list({Value::string(text.slice({0, middle.begin})), Value::string(text.slice(middle)),
                      Value::string(text.slice({middle.end, text.size()}))},
                     Type::kTuple);
}

Value lines(const Value& self, const Arguments& arguments) {
  return Value::list(split_lines(self.as_text(), arguments.optional(0, "keepends").truthy()));
}

template <Side kSide>
Value strip_text(const Value& self, const Arguments& arguments) {
  return Value::string(strip(self.as_text(), kSide, arguments.optional(0, "chars")));
}

template <Side kSide>
Value pad_text(const Value& self, const Arguments& arguments) {
  const Value fill = arguments.optional(1, "fillchar", Value::string(" "));
  return Value::string(
      pad(self.as_text(), arguments.required(0, "width").as_integer(), fill.as_text(), kSide));
}

template <Casing kCasing>
Value recase(const Value& self, const Arguments& /*arguments*/) {
  return Value::string(change_case(self.as_text(), kCasing));
}

template <bool (*... kClasses)(char32_t)>
Value consists_of(const Value& self, const Arguments& /*arguments*/) {
  bool all = self.truthy();
  for_each_character(self.as_string(),
                     [&](ByteRange /*range*/, char32_t code) { all = all && (kClasses(code) || ...); });
  return Value::boolean(all);
}

template <bool (*kTest)(std::string_view)>
Value test_case(const Value& self, const Arguments& /*arguments*/) {
  return Value::boolean(kTest(self.as_string()));
}

Value format(const Value& self, const Arguments& arguments) {
  return Value::string(format_with_braces(self.as_text(), arguments));
}

Value join_texts(const Value& self, const Arguments& arguments) {
  return Value::string(join(iterate(arguments.required(0, "iterable")).as_list(), self.as_text()));
}

Value replace_text(const Value& self, const Arguments& arguments) {
  return Value::string(replace(self.as_text(), arguments.required(0, "old").as_string(),
                               arguments.required(1, "new").as_text(),
                               arguments.optional(2, "count", Value::integer(-1)).as_integer()));
}

const BuiltinTable kStringMethods = {
    {"capitalize", recase<Casing::kSentence>},
    {"center", pad_text<Side::kBoth>},
    {"count", count_text},
    {"endswith", test_affix<Side::kRight>},
    {"find", find<Side::kLeft>},
    {"format", format},
    {"index", find_or_fail<Side::kLeft>},
    {"isalnum", consists_of<is_letter, is_digit>},
    {"isalpha", consists_of<is_letter>},
    {"isdigit", consists_of<is_digit>},
    {"islower", test_case<is_lower>},
    {"isspace", consists_of<is_space>},
    {"isupper", test_case<is_upper>},
    {"join", join_texts},
    {"ljust", pad_text<Side::kRight>},
    {"lower", recase<Casing::kLower>},
    {"lstrip", strip_text<Side::kLeft>},
    {"partition", partition<Side::kLeft>},
    {"removeprefix", remove_affix<Side::kLeft>},
    {"removesuffix", remove_affix<Side::kRight>},
    {"replace", replace_text},
    {"rfind", find<Side::kRight>},
    {"rindex", find_or_fail<Side::kRight>},
    {"rjust", pad_text<Side::kLeft>},
    {"rpartition", partition<Side::kRight>},
    {"rsplit", split_text<Side::kRight>},
    {"rstrip", strip_text<Side::kRight>},
    {"split", split_text<Side::kLeft>},
    {"splitlines", lines},
    {"startswith", test_affix<Side::kLeft>},
    {"strip", strip_text<Side::kBoth>},
    {"title", recase<Casing::kPythonTitle>},
    {"upper", recase<Casing::kUpper>},
};

Value copy(const Value& self, const Arguments& /*arguments*/) { return self; }

Value count_items(const Value& self, const Arguments& arguments) {
  const Value& wanted = arguments.required(0, "value");
  const List& items = self.as_list();
  return Value::integer(
      std::count_if(items.begin(), items.end(), [&](const Value& item) { return equal(item, wanted); }));
}

Value index_of_item(const Value& self, const Arguments& arguments) {
  const Value& wanted = arguments.required(0, "value");
  const List& items = self.as_list();
  const auto found =
      std::find_if(items.begin(), items.end(), [&](const Value& item) { return equal(item, wanted); });
  if (found == items.end()) fail("the value is not in the list");
  return Value::integer(found - items.begin());
}

const BuiltinTable kListMethods = {{"copy", copy}, {"count", count_items}, {"index", index_of_item}};

Value get(const Value& self, const Arguments& arguments) {
  const Value* found = find_entry(self.as_dict(), arguments.required(0, "key"));
  return found != nullptr ? *found : arguments.optional(1, "default");
}

Value items(const Value& self, const Arguments& /*arguments*/) { return Value::list(entries_of(self)); }
Value keys(const Value& self, const Arguments& /*arguments*/) { return iterate(self); }

Value values(const Value& self, const Arguments& /*arguments*/) {
  List result;
  for (const auto& entry : self.as_dict()) result.push_back(entry.second);
  return Value::list(std::move(result));
}

const BuiltinTable kDictMethods = {
    {"copy", copy}, {"get", get}, {"items", items}, {"keys", keys}, {"values", values}};

Value cycle(const Value& self, const Arguments& arguments) {
  if (arguments.positional.empty()) fail("loop.cycle needs values to cycle through");
  return arguments.positional[self.as_loop().second % arguments.positional.size()];
}

}  // namespace

Builtin find_method(const Value& object, std::string_view name) {
  if (object.type() == Type::kLoop) return name == "cycle" ? cycle : nullptr;
  if (!object.is_string() && !object.is_list() && !object.is_dict()) return nullptr;
  const BuiltinTable& table = object.is_string() ? kStringMethods
                              : object.is_list() ? kListMethods
                                                 : kDictMethods;
  const auto found = table.find(name);
  return found == table.end() ? nullptr : found->second;
}

}  // namespace ruddle::jinja
