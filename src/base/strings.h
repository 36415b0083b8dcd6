// Cutting text into its parts, and reading numbers from it.
#pragma once

#include <charconv>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ruddle {

std::string_view trimmed(std::string_view text, std::string_view blanks = " \t\r\n");

// Any one of `separators` ends an item. Empty items are kept, so there is always at least one.
std::vector<std::string> split_at(std::string_view separators, std::string_view text);

// Whether it is one or more decimal digits.
bool is_digits(std::string_view text);

// Nothing unless the whole text is a number that fits.
template <class Number>
std::optional<Number> as_number(std::string_view text) {
  Number number = 0;
  const char* const first = text.data();
  const auto [end, error] = std::from_chars(first, first + text.size(), number);
  return error == std::errc() && end == first + text.size() ? std::optional(number) : std::nullopt;
}

// 1 for "cuda:1" and the prefix "cuda:". Nothing unless the name is the prefix and then only digits.
std::optional<int> number_after(std::string_view prefix, std::string_view name);

}  // namespace ruddle
