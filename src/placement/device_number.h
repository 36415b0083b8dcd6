#pragma once

#include <optional>
#include <string_view>

namespace ruddle {

// 1 for "cuda:1" and the prefix "cuda:". Nothing unless the name is the prefix and then only digits.
std::optional<int> number_after(std::string_view prefix, std::string_view name);

}  // namespace ruddle
