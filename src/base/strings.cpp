#include "base/strings.h"

#include <algorithm>

namespace ruddle {

std::string_view trimmed(std::string_view text, std::string_view blanks) {
  text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
  return text.substr(0, text.find_last_not_of(blanks) + 1);
}

std::vector<std::string> split_at(std::string_view separators, std::string_view text) {
  std::vector<std::string> items(1);
  for (const char letter : text) {
    if (separators.find(letter) == std::string_view::npos) {
      items.back() += letter;
    } else {
      items.emplace_back();
    }
  }
  return items;
}

bool is_digits(std::string_view text) {
  return !text.empty() && text.find_first_not_of("0123456789") == std::string_view::npos;
}

std::optional<int> number_after(std::string_view prefix, std::string_view name) {
  if (!name.starts_with(prefix)) return std::nullopt;
  name.remove_prefix(prefix.size());
  return is_digits(name) ? as_number<int>(name) : std::nullopt;
}

}  // namespace ruddle
