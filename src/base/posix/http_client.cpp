// libcurl is opened at its first use. Distributions version its symbols differently, some containers lack it,
// and its thirty libraries would slow every start. Nothing here is newer than 7.62.
#include "base/http_client.h"

#define CURL_DISABLE_DEPRECATION
#include <curl/curl.h>

#include <exception>

#include "base/ascii.h"
#include "base/environment.h"
#include "base/shared_library.h"
#include "base/strings.h"

namespace ruddle {
namespace {

SharedLibrary open_curl() {
  try {
    return SharedLibrary("libcurl.so.4");
  } catch (const Error& error) {
    fail("the network needs libcurl ({}); install the curl package", error.what());
  }
}

struct Curl {
  SharedLibrary library = open_curl();

  RUDDLE_IMPORT(library, curl_, global_init);
  RUDDLE_IMPORT(library, curl_, easy_init);
  RUDDLE_IMPORT(library, curl_, easy_reset);
  RUDDLE_IMPORT(library, curl_, easy_cleanup);
  RUDDLE_IMPORT(library, curl_, easy_setopt);
  RUDDLE_IMPORT(library, curl_, easy_perform);
  RUDDLE_IMPORT(library, curl_, easy_getinfo);
  RUDDLE_IMPORT(library, curl_, easy_strerror);
  RUDDLE_IMPORT(library, curl_, slist_append);
  RUDDLE_IMPORT(library, curl_, slist_free_all);
  RUDDLE_IMPORT(library, curl_, url);
  RUDDLE_IMPORT(library, curl_, url_set);
  RUDDLE_IMPORT(library, curl_, url_get);
  RUDDLE_IMPORT(library, curl_, url_cleanup);
  RUDDLE_IMPORT(library, curl_, free);

  Curl() { global_init(CURL_GLOBAL_DEFAULT); }
};

const Curl& curl() {
  static const Curl kCurl;
  return kCurl;
}

class Transfer {
 public:
  Transfer(CURL* handle, const HttpCall& call) : handle_(handle), call_(call) {
    curl().easy_reset(handle_);
    set(CURLOPT_URL, call.url.c_str());
    set(CURLOPT_PROTOCOLS, long{CURLPROTO_HTTP | CURLPROTO_HTTPS});
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_CONNECTTIMEOUT, long{call.connect_seconds});
    set(CURLOPT_LOW_SPEED_LIMIT, 1L);
    set(CURLOPT_LOW_SPEED_TIME, long{call.stall_seconds});
    set(CURLOPT_BUFFERSIZE, 512L * 1024);
    set(CURLOPT_WRITEFUNCTION, &Transfer::receive_body);
    set(CURLOPT_WRITEDATA, this);
    set(CURLOPT_HEADERFUNCTION, &Transfer::receive_header);
    set(CURLOPT_HEADERDATA, this);
    if (call.avoids_proxy) set(CURLOPT_NOPROXY, "*");
    if (call.body) {
      set(CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(call.body->size()));
      set(CURLOPT_POSTFIELDS,
          call.body->data());  // NOLINT(bugprone-suspicious-stringview-data-usage): sized above.
    }
    add_header("Expect:");  // Waiting for leave to send a long body would add a round trip.
    for (const std::string& header : call.headers) add_header(header.c_str());
    set(CURLOPT_HTTPHEADER, headers_.get());
    // The curl program and Python read these, so machines behind a proxy have them set. libcurl doesn't.
    for (const char* name : {"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"}) {
      if (const auto bundle = environment_variable(name)) set(CURLOPT_CAINFO, bundle->c_str());
    }
  }

  HttpAnswer perform() {
    const CURLcode code = curl().easy_perform(handle_);
    if (error_) std::rethrow_exception(error_);
    if (code != CURLE_OK && wants_more_) throw ConnectionError(curl().easy_strerror(code));
    char* redirect = nullptr;
    curl().easy_getinfo(handle_, CURLINFO_REDIRECT_URL, &redirect);
    return {status(), redirect == nullptr ? "" : redirect, link_};
  }

 private:
  void set(CURLoption option, auto value) { curl().easy_setopt(handle_, option, value); }
  void add_header(const char* line) { headers_.reset(curl().slist_append(headers_.release(), line)); }

  int status() const {
    long status = 0;
    curl().easy_getinfo(handle_, CURLINFO_RESPONSE_CODE, &status);
    return static_cast<int>(status);
  }

  // Any other result than `size` stops the transfer. An exception must not unwind through libcurl.
  size_t guarded(size_t size, const auto& work) {
    try {
      work();
      return wants_more_ ? size : size + 1;
    } catch (...) {
      error_ = std::current_exception();
      return size + 1;
    }
  }

  static size_t receive_body(char* data, size_t /*one*/, size_t size, void* erased) {
    auto& self = *static_cast<Transfer*>(erased);
    return self.guarded(size, [&] { self.wants_more_ = self.call_.on_body(self.status(), {data, size}); });
  }

  static size_t receive_header(char* data, size_t /*one*/, size_t size, void* erased) {
    auto& self = *static_cast<Transfer*>(erased);
    return self.guarded(size, [&] {
      constexpr std::string_view kName = "LINK:";
      const std::string_view line(data, size);
      if (!self.link_.empty() || ascii_uppercase(line.substr(0, kName.size())) != kName) return;
      self.link_ = trimmed(line.substr(kName.size()));
    });
  }

  CURL* handle_;
  const HttpCall& call_;
  std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers_{nullptr, curl().slist_free_all};
  std::string link_;
  bool wants_more_ = true;
  std::exception_ptr error_;
};

}  // namespace

struct HttpClient::Session {
  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> handle{curl().easy_init(), curl().easy_cleanup};
};

HttpClient::HttpClient() : session_(std::make_unique<Session>()) {
  if (!session_->handle) fail("libcurl can't start; check its installation");
}

HttpClient::~HttpClient() = default;

HttpAnswer HttpClient::send(const HttpCall& call) {
  call.check_headers();
  return Transfer(session_->handle.get(), call).perform();
}

std::string origin_of(const std::string& url) {
  const std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> parsed(curl().url(), curl().url_cleanup);
  if (curl().url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0) != CURLUE_OK) return "";
  const auto part = [&](CURLUPart which) {
    char* text = nullptr;
    curl().url_get(parsed.get(), which, &text, CURLU_DEFAULT_PORT);
    const std::unique_ptr<char, decltype(&curl_free)> owned(text, curl().free);
    return std::string(text == nullptr ? "" : text);
  };
  return fmt::format("{}://{}:{}", part(CURLUPART_SCHEME), part(CURLUPART_HOST), part(CURLUPART_PORT));
}

}  // namespace ruddle
