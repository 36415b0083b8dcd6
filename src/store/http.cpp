#include "store/http.h"

#include "base/printable.h"

namespace ruddle {
namespace {

constexpr int kMaxRedirects = 10;

HttpAnswer get_once(const HttpRequest& request, const std::string& url) {
  const std::string origin = origin_of(url);
  HttpCall call = {.url = url,
                   .headers = {"User-Agent: ruddle/" RUDDLE_VERSION},
                   .connect_seconds = request.patience_seconds,
                   .stall_seconds = request.patience_seconds};
  if (request.first_byte > 0 || request.end_byte) {
    const std::string last_byte = request.end_byte ? std::to_string(*request.end_byte - 1) : "";
    call.headers.push_back(fmt::format("Range: bytes={}-{}", request.first_byte, last_byte));
  }
  if (!request.token.empty() && !origin.empty() && origin == origin_of(request.token_origin))
    call.headers.push_back("Authorization: Bearer " + request.token);
  uint64_t received = 0;
  call.on_body = [&](int status, std::string_view piece) {
    if (!HttpResponse{status}.ok()) return true;
    const uint64_t offset = (status == 206 ? request.first_byte : 0) + received;
    const uint64_t wanted = request.end_byte.value_or(UINT64_MAX) - offset;
    request.on_body(offset, piece.substr(0, wanted));
    received += piece.size();
    return piece.size() <= wanted;
  };
  try {
    return HttpClient().send(call);
  } catch (const ConnectionError& error) {
    throw ConnectionError(fmt::format("the connection to {} failed: {}; check the network and HF_ENDPOINT",
                                      origin.empty() ? printable(request.url) : origin, error.what()));
  }
}

}  // namespace

// Redirects are followed here, where the token's fate is plain to see.
HttpResponse http_get(const HttpRequest& request) {
  std::string url = request.url;
  for (int redirects = 0; redirects <= kMaxRedirects; ++redirects) {
    const HttpAnswer answer = get_once(request, url);
    if (answer.redirect.empty()) return {answer.status, answer.link};
    url = answer.redirect;
  }
  fail("{} redirects more than {} times; check HF_ENDPOINT", printable(request.url), kMaxRedirects);
}

}  // namespace ruddle
