// The chat page: / for a browser, and its files under /web/.
#include "base/ascii.h"
#include "base/printable.h"
#include "server/page_files.h"
#include "server/routes.h"

namespace ruddle::server {
namespace {

// Only the page's own files load, it talks only to this server, and no string can become markup or a script.
constexpr std::string_view kPolicy =
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; "
    "trusted-types 'none'";

std::string_view content_type_of(std::string_view name) {
  if (name.ends_with(".html")) return "text/html; charset=utf-8";
  if (name.ends_with(".css")) return "text/css; charset=utf-8";
  return name.ends_with(".svg") ? "image/svg+xml" : "text/javascript; charset=utf-8";
}

void send_file(Exchange& exchange, std::string_view name) {
  for (const PageFile& file : page_files()) {
    if (file.name != name) continue;
    exchange.add_header("Content-Security-Policy", std::string(kPolicy));
    exchange.add_header("X-Content-Type-Options", "nosniff");
    exchange.add_header("Cache-Control", "no-cache");  // Or an upgrade could mix old modules with new ones.
    exchange.reply(content_type_of(name), std::string(file.bytes.begin(), file.bytes.end()));
    return;
  }
  throw ApiError(404, fmt::format("the chat page has no file '{}'", printable(name)));
}

// Programs ask / for the health, and accept */* or name no type.
void show_page_or_health(Exchange& exchange, ServedModels& models) {
  exchange.add_header("Vary", "Accept");
  const std::string accepted = ascii_lowercase(exchange.head().header("accept").value_or(""));
  // Java's HttpURLConnection names text/html too, unless it is told otherwise.
  const bool is_javas_default = accepted.starts_with("text/html, image/gif, image/jpeg");
  if (accepted.find("text/html") != std::string::npos && !is_javas_default) {
    send_file(exchange, "index.html");
  } else {
    check_health(exchange, models);
  }
}

void show_file(Exchange& exchange, ServedModels& /*models*/) {
  const std::string_view path = exchange.head().path;
  send_file(exchange, path.substr(path.rfind('/') + 1));
}

}  // namespace

void add_page_routes(Routes& routes, bool with_page) {
  const auto root = with_page ? show_page_or_health : check_health;
  routes.push_back({.method = "GET", .paths = {"/"}, .handle = root, .is_public = true});
  if (with_page)
    routes.push_back({.method = "GET", .paths = {"/web/*"}, .handle = show_file, .is_public = true});
}

}  // namespace ruddle::server
