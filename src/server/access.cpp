#include "server/access.h"

#include <algorithm>

#include "base/ascii.h"
#include "base/printable.h"
#include "server/api_error.h"

namespace ruddle::server {
namespace {

std::string_view without_port(std::string_view authority) {
  const size_t colon = authority.rfind(':');
  const bool has_port = colon != std::string_view::npos &&
                        authority.find_first_not_of("0123456789", colon + 1) == std::string_view::npos;
  return has_port ? authority.substr(0, colon) : authority;
}

bool is_address(std::string_view name) {
  const bool is_v6 = name.starts_with('[') && name.ends_with(']');
  return name.find_first_not_of(is_v6 ? "[]0123456789abcdef:." : "0123456789.") == std::string_view::npos;
}

bool is_localhost(std::string_view name) {
  return name == "localhost" || name.ends_with(".localhost") || name == "127.0.0.1" || name == "[::1]";
}

// "host:port" of "https://host:port", or empty for an origin that isn't a web page's.
std::string_view authority_of(std::string_view origin) {
  for (const std::string_view scheme : {"http://", "https://"}) {
    if (origin.starts_with(scheme)) return origin.substr(scheme.size());
  }
  return {};
}

bool matches_origin(std::string rule, std::string_view origin) {
  if (rule.ends_with('/')) rule.pop_back();
  if (rule == "localhost") return is_localhost(without_port(authority_of(origin)));
  if (rule == "*" || rule.ends_with("://*")) return origin.starts_with(rule.substr(0, rule.size() - 1));
  return rule == origin;
}

bool allows_origin(const AccessRules& rules, std::string_view given) {
  const std::string origin = ascii_lowercase(given);
  return std::ranges::any_of(
      rules.origins, [&](const std::string& rule) { return matches_origin(ascii_lowercase(rule), origin); });
}

// The time taken says nothing of how much of the key was right.
bool equals_secret(std::string_view given, std::string_view secret) {
  size_t difference = given.size() ^ secret.size();
  for (size_t i = 0; i < given.size(); ++i)
    difference |= static_cast<unsigned char>(given[i] ^ secret[i % secret.size()]);
  return difference == 0;
}

}  // namespace

void AccessRules::check_host_and_origin(const RequestHead& head) const {
  const std::string host = ascii_lowercase(head.header("host").value_or(""));
  std::string_view name = without_port(host);
  if (name.ends_with('.')) name.remove_suffix(1);
  const auto allows_name = [&](const std::string& rule) {
    return rule == "*" || without_port(ascii_lowercase(rule)) == name;
  };
  // An address can't be pointed elsewhere, so a page that has it as its origin did come from here.
  if (!is_address(name) && !is_localhost(name) && std::ranges::none_of(hosts, allows_name)) {
    throw ApiError(
        403,
        fmt::format("the Host '{}' is not this server's name; --allowed-hosts adds names", printable(name)),
        "", "host_not_allowed");
  }

  const std::optional<std::string_view> origin = head.header("origin");
  if (!origin || allows_origin(*this, *origin)) return;
  if (!host.empty() && authority_of(ascii_lowercase(*origin)) == host) return;
  throw ApiError(
      403,
      fmt::format("pages from '{}' may not use this server; --cors-origins allows them", printable(*origin)),
      "", "origin_not_allowed");
}

void AccessRules::check_key(const RequestHead& head) const {
  if (api_keys.empty()) return;
  constexpr std::string_view kScheme = "bearer ";
  std::string_view bearer = head.header("authorization").value_or("");
  if (ascii_lowercase(bearer.substr(0, kScheme.size())) == kScheme) bearer.remove_prefix(kScheme.size());
  for (const std::string& key : api_keys) {
    if (equals_secret(bearer, key) || equals_secret(head.header("x-api-key").value_or(""), key)) return;
  }
  throw ApiError(401, "the API key is missing or wrong; send it as 'Authorization: Bearer KEY'", "",
                 "invalid_api_key");
}

Headers AccessRules::cors_headers(const RequestHead& head) const {
  const std::optional<std::string_view> origin = head.header("origin");
  if (!origin || !allows_origin(*this, *origin)) return {};
  Headers headers = {{"Access-Control-Allow-Origin", std::string(*origin)}, {"Vary", "Origin"}};
  if (head.method == "OPTIONS") {
    headers.emplace_back("Access-Control-Allow-Methods", "GET, POST, DELETE");
    headers.emplace_back(
        "Access-Control-Allow-Headers",
        head.header("access-control-request-headers").value_or("authorization, content-type"));
    headers.emplace_back("Access-Control-Max-Age", "600");
  }
  return headers;
}

}  // namespace ruddle::server
