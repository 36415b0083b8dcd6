// The query of a request's target, as clients encode it.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace ruddle::server {

// The first value of `name` in "a=1&b=2", decoded as a form's.
std::optional<std::string> query_parameter(std::string_view query, std::string_view name);

}  // namespace ruddle::server
