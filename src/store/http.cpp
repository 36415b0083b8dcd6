#include "store/http.h"

#include <curl/curl.h>

#include <exception>
#include <memory>
#include <optional>

#include "base/environment.h"
#include "formats/metadata.h"

namespace ruddle {
namespace {

constexpr int kMaxRedirects = 10;

// "https://host:443", or empty for a malformed URL.
std::string origin_of(const std::string& url) {
  const std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> parsed(curl_url(), curl_url_cleanup);
  if (curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0) != CURLUE_OK) return "";
  const auto part = [&](CURLUPart which) {
    char* text = nullptr;
    curl_url_get(parsed.get(), which, &text, CURLU_DEFAULT_PORT);
    const std::unique_ptr<char, decltype(&curl_free)> owned(text, curl_free);
    return std::string(text == nullptr ? "" : text);
  };
  return fmt::format("{}://{}:{}", part(CURLUPART_SCHEME), part(CURLUPART_HOST), part(CURLUPART_PORT));
}

// One request and its answer. Redirects are followed outside, where the token's fate is plain to see.
class Transfer {
 public:
  Transfer(const HttpRequest& request, const std::string& url) : request_(request), origin_(origin_of(url)) {
    if (!curl_) fail("libcurl can't start; check its installation");
    set(CURLOPT_URL, url.c_str());
    set(CURLOPT_PROTOCOLS_STR, "http,https");
    set(CURLOPT_USERAGENT, "ruddle/" RUDDLE_VERSION);
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_CONNECTTIMEOUT, long{request.patience_seconds});
    set(CURLOPT_LOW_SPEED_LIMIT, 1L);
    set(CURLOPT_LOW_SPEED_TIME, long{request.patience_seconds});
    set(CURLOPT_BUFFERSIZE, 512L * 1024);
    set(CURLOPT_WRITEFUNCTION, &Transfer::receive);
    set(CURLOPT_WRITEDATA, this);
    if (request.first_byte > 0 || request.end_byte) {
      const std::string last_byte = request.end_byte ? std::to_string(*request.end_byte - 1) : "";
      set(CURLOPT_RANGE, fmt::format("{}-{}", request.first_byte, last_byte).c_str());
    }
    // The curl program and Python read these, so machines behind a proxy have them set. libcurl doesn't.
    for (const char* name : {"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"}) {
      if (const auto bundle = environment_variable(name)) set(CURLOPT_CAINFO, bundle->c_str());
    }
    if (!request.token.empty() && !origin_.empty() && origin_ == origin_of(request.token_origin)) {
      set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
      set(CURLOPT_XOAUTH2_BEARER, request.token.c_str());
    }
  }

  HttpResponse perform() {
    const CURLcode code = curl_easy_perform(curl_.get());
    if (error_) std::rethrow_exception(error_);
    if (code != CURLE_OK && !stopped_early_) {
      throw ConnectionError(fmt::format("the connection to {} failed: {}; check the network and HF_ENDPOINT",
                                        origin_.empty() ? printable(request_.url) : origin_,
                                        curl_easy_strerror(code)));
    }
    return {status(), header("Link")};
  }

  std::optional<std::string> redirect() const {
    char* url = nullptr;
    curl_easy_getinfo(curl_.get(), CURLINFO_REDIRECT_URL, &url);
    return url == nullptr ? std::nullopt : std::optional<std::string>(url);
  }

 private:
  void set(CURLoption option, auto value) { curl_easy_setopt(curl_.get(), option, value); }

  long status() const {
    long status = 0;
    curl_easy_getinfo(curl_.get(), CURLINFO_RESPONSE_CODE, &status);
    return status;
  }

  std::string header(const char* name) const {
    curl_header* found = nullptr;
    return curl_easy_header(curl_.get(), name, 0, CURLH_HEADER, -1, &found) == CURLHE_OK ? found->value : "";
  }

  static size_t receive(char* data, size_t /*one*/, size_t size, void* erased) {
    auto& self = *static_cast<Transfer*>(erased);
    const HttpResponse response{self.status()};
    if (!response.ok()) return size;
    try {
      const uint64_t start = response.status == 206 ? self.request_.first_byte : 0;
      const uint64_t offset = start + self.received_;
      const uint64_t wanted = self.request_.end_byte.value_or(UINT64_MAX) - offset;
      self.request_.on_body(offset, std::string_view(data, size).substr(0, wanted));
      self.received_ += size;
      self.stopped_early_ = size > wanted;
      return self.stopped_early_ ? CURL_WRITEFUNC_ERROR : size;
    } catch (...) {  // It must not unwind through libcurl.
      self.error_ = std::current_exception();
      return CURL_WRITEFUNC_ERROR;
    }
  }

  const HttpRequest& request_;
  std::string origin_;
  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> curl_{curl_easy_init(), curl_easy_cleanup};
  uint64_t received_ = 0;
  bool stopped_early_ = false;
  std::exception_ptr error_;
};

}  // namespace

HttpResponse http_get(const HttpRequest& request) {
  std::string url = request.url;
  for (int redirects = 0; redirects <= kMaxRedirects; ++redirects) {
    Transfer transfer(request, url);
    HttpResponse response = transfer.perform();
    const auto next = transfer.redirect();
    if (!next) return response;
    url = *next;
  }
  fail("{} redirects more than {} times; check HF_ENDPOINT", printable(request.url), kMaxRedirects);
}

std::string percent_encode(std::string_view path) {
  constexpr std::string_view kPlain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-._~/";
  std::string encoded;
  for (const char byte : path) {
    const bool is_plain = kPlain.find(byte) != std::string_view::npos;
    encoded += is_plain ? std::string(1, byte) : fmt::format("%{:02X}", static_cast<uint8_t>(byte));
  }
  return encoded;
}

}  // namespace ruddle
