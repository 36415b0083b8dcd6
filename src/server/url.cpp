#include "server/url.h"

#include <algorithm>

#include "base/percent_encoding.h"

namespace ruddle::server {

std::optional<std::string> query_parameter(std::string_view query, std::string_view name) {
  for (size_t start = 0, end = 0; start < query.size(); start = end + 1) {
    end = std::min(query.find('&', start), query.size());
    const std::string_view pair = query.substr(start, end - start);
    if (pair.substr(0, pair.find('=')) != name) continue;
    std::string value(pair.substr(std::min(name.size() + 1, pair.size())));
    std::ranges::replace(value, '+', ' ');
    return percent_decoded(value);
  }
  return std::nullopt;
}

}  // namespace ruddle::server
