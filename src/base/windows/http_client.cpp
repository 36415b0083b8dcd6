#include "base/http_client.h"

#include <fmt/format.h>

#include <charconv>

#include "base/windows/win32.h"

// After windows.h.
#include <winhttp.h>

namespace ruddle {
namespace {

using Internet = std::unique_ptr<void, decltype(&WinHttpCloseHandle)>;

void check(bool succeeded) {
  if (succeeded) return;
  const DWORD code = GetLastError();
  throw ConnectionError(system_error_text(code, GetModuleHandleW(L"winhttp.dll")));
}

Internet owned(HINTERNET handle) {
  check(handle != nullptr);
  return {handle, WinHttpCloseHandle};
}

struct Url {
  bool is_secure;
  std::wstring host;
  INTERNET_PORT port;
  std::wstring path;  // With the query.
};

std::optional<Url> parse_url(const std::string& text) {
  const std::wstring wide = to_wide(text.substr(0, text.find('#')));
  constexpr DWORD kWanted = ~DWORD{0};
  URL_COMPONENTS parts = {.dwStructSize = sizeof parts,
                          .dwHostNameLength = kWanted,
                          .dwUrlPathLength = kWanted,
                          .dwExtraInfoLength = kWanted};
  if (wide.empty() || !WinHttpCrackUrl(wide.c_str(), 0, 0, &parts)) return std::nullopt;
  const auto part = [](const wchar_t* start, DWORD size) {
    return size == 0 ? std::wstring() : std::wstring(start, size);
  };
  return Url{
      parts.nScheme == INTERNET_SCHEME_HTTPS, part(parts.lpszHostName, parts.dwHostNameLength), parts.nPort,
      part(parts.lpszUrlPath, parts.dwUrlPathLength) + part(parts.lpszExtraInfo, parts.dwExtraInfoLength)};
}

// Empty if the answer lacks it.
std::string header_of(HINTERNET request, DWORD which, const wchar_t* name = nullptr) {
  DWORD bytes = 0;
  WinHttpQueryHeaders(request, which, name, nullptr, &bytes, nullptr);
  std::wstring value(bytes / sizeof(wchar_t) + 1, L'\0');
  return WinHttpQueryHeaders(request, which, name, value.data(), &bytes, nullptr)
             ? to_utf8(value.substr(0, bytes / sizeof(wchar_t)))
             : "";
}

uint64_t number_in(const std::string& text) {
  uint64_t number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

std::string resolve(const std::string& location, const std::string& base, const Url& parts) {
  if (location.empty() || location.find("://") < location.find('/')) return location;
  if (location.starts_with("//")) return (parts.is_secure ? "https:" : "http:") + location;
  if (location.starts_with('/')) return origin_of(base) + location;
  const std::string path = to_utf8(parts.path.substr(0, parts.path.find(L'?')));
  return origin_of(base) +
         (path.empty() ? "/"
                       : path.substr(0, location.starts_with('?') ? path.size() : path.rfind('/') + 1)) +
         location;
}

void configure(HINTERNET request, const HttpCall& call) {
  const auto set = [&](DWORD option, auto value) {
    check(WinHttpSetOption(request, option, &value, sizeof value));
  };
  set(WINHTTP_OPTION_DISABLE_FEATURE, DWORD{WINHTTP_DISABLE_REDIRECTS | WINHTTP_DISABLE_COOKIES});
  // The user's Windows credentials go to no server.
  set(WINHTTP_OPTION_AUTOLOGON_POLICY, DWORD{WINHTTP_AUTOLOGON_SECURITY_LEVEL_HIGH});
  if (call.avoids_proxy) set(WINHTTP_OPTION_PROXY, WINHTTP_PROXY_INFO{WINHTTP_ACCESS_TYPE_NO_PROXY});
  const int connect = 1000 * call.connect_seconds, stall = 1000 * call.stall_seconds;
  check(WinHttpSetTimeouts(request, connect, connect, stall, stall));
  set(WINHTTP_OPTION_RECEIVE_RESPONSE_TIMEOUT, stall > 0 ? static_cast<DWORD>(stall) : INFINITE);
}

void read_body(HINTERNET request, int status, const HttpCall& call) {
  std::string buffer(size_t{512} * 1024, '\0');
  uint64_t received = 0;
  for (DWORD count = 0;; received += count) {
    // Asking for more than has come would hold a stream's events back.
    check(WinHttpQueryDataAvailable(request, &count));
    if (count > 0)
      check(WinHttpReadData(request, buffer.data(), std::min<DWORD>(count, buffer.size()), &count));
    if (count == 0) break;
    if (!call.on_body(status, {buffer.data(), count})) return;
  }
  if (received < number_in(header_of(request, WINHTTP_QUERY_CONTENT_LENGTH)))
    throw ConnectionError("it was closed before the end of the answer");
}

}  // namespace

struct HttpClient::Session {
  Internet handle = owned(WinHttpOpen(nullptr, WINHTTP_ACCESS_TYPE_AUTOMATIC_PROXY, nullptr, nullptr, 0));
};

HttpClient::HttpClient() : session_(std::make_unique<Session>()) {}

HttpClient::~HttpClient() = default;

HttpAnswer HttpClient::send(const HttpCall& call) {
  call.check_headers();
  const std::optional<Url> url = parse_url(call.url);
  if (!url) throw ConnectionError("that is not an http or https URL");
  const Internet connection = owned(WinHttpConnect(session_->handle.get(), url->host.c_str(), url->port, 0));
  // A signed URL must arrive as it was given.
  const DWORD flags = WINHTTP_FLAG_ESCAPE_DISABLE | WINHTTP_FLAG_ESCAPE_DISABLE_QUERY |
                      (url->is_secure ? WINHTTP_FLAG_SECURE : 0);
  const Internet request = owned(WinHttpOpenRequest(connection.get(), call.body ? L"POST" : L"GET",
                                                    url->path.c_str(), nullptr, nullptr, nullptr, flags));
  configure(request.get(), call);
  const std::wstring headers = to_wide(fmt::to_string(fmt::join(call.headers, "\r\n")));
  std::string body(call.body.value_or(""));
  check(WinHttpSendRequest(request.get(), headers.empty() ? nullptr : headers.c_str(), headers.size(),
                           body.empty() ? nullptr : body.data(), body.size(), body.size(), 0));
  check(WinHttpReceiveResponse(request.get(), nullptr));

  const auto status = static_cast<int>(number_in(header_of(request.get(), WINHTTP_QUERY_STATUS_CODE)));
  read_body(request.get(), status, call);
  return {status,
          status / 100 == 3 ? resolve(header_of(request.get(), WINHTTP_QUERY_LOCATION), call.url, *url) : "",
          header_of(request.get(), WINHTTP_QUERY_CUSTOM, L"Link")};
}

std::string origin_of(const std::string& url) {
  const std::optional<Url> parts = parse_url(url);
  return parts ? fmt::format("{}://{}:{}", parts->is_secure ? "https" : "http", to_utf8(parts->host),
                             parts->port)
               : "";
}

}  // namespace ruddle
