// The filters, tests, methods and functions that templates can name.
#pragma once

#include <map>
#include <string_view>

#include "text/jinja/value.h"

namespace ruddle::jinja {

// A filter or a method.
using Builtin = Value (*)(const Value& self, const Arguments& arguments);
using BuiltinTable = std::map<std::string_view, Builtin>;

const BuiltinTable& scalar_filters();
const BuiltinTable& sequence_filters();

// Both fail on an unknown name.
Value apply_filter(std::string_view name, const Value& value, const Arguments& arguments);
bool apply_test(std::string_view name, const Value& value, const Arguments& arguments);

// Null if the object's type has no such method.
Builtin find_method(const Value& object, std::string_view name);

// All but `namespace`, whose objects belong to the interpreter.
Variables global_functions();
// Python's dict(): an optional dict or list of pairs, then named values.
Dict dict_from(const Arguments& arguments);

}  // namespace ruddle::jinja
