// The only file that includes Beast, which is slow to compile.
#include "server/http_parser.h"

#include <boost/beast/http/basic_parser.hpp>
#include <boost/beast/http/status.hpp>

#include "base/ascii.h"
#include "server/api_error.h"

namespace ruddle::server {

namespace http = boost::beast::http;
using Failure = boost::beast::error_code;
using Text = boost::beast::string_view;

class RequestParser::Reader : public http::basic_parser<true> {
 public:
  explicit Reader(uint64_t max_body_bytes) : max_body_bytes_(max_body_bytes) {
    header_limit(kMaxHeadBytes);
    body_limit(max_body_bytes);
  }

  void consume(std::string& input) {
    const bool had_head = is_header_done();
    size_t used = 0;
    Failure failure;
    while (!failure && used < input.size() && !is_done() && is_header_done() == had_head) {
      used += put(boost::asio::buffer(input) + used, failure);
    }
    input.erase(0, used);
    if (failure == http::error::body_limit) {
      throw ApiError(413, fmt::format("the body is larger than {}; --max-body sets the limit",
                                      format_bytes(max_body_bytes_)));
    }
    // Beast's limit doesn't cover a chunk's own header, which it would wait for without end.
    const bool needs_more = failure == http::error::need_more;
    if (failure == http::error::header_limit || (needs_more && input.size() > kMaxHeadBytes))
      throw ApiError(431, fmt::format("the headers are larger than {}", format_bytes(kMaxHeadBytes)));
    if (failure && !needs_more) throw ApiError(400, "the request is not valid HTTP: " + failure.message());
    if (!had_head && is_header_done()) check_encodings();
  }

  RequestHead head;
  std::string body;
  int version = 11;

 private:
  // Taking such a body for none would make a second request of it.
  void check_encodings() const {
    const auto has_other_than = [this](std::string_view name, std::string_view known) {
      const std::optional<std::string_view> value = head.header(name);
      return value && ascii_lowercase(*value) != known;
    };
    if (has_other_than("transfer-encoding", "chunked"))
      throw ApiError(400, "the only Transfer-Encoding that is supported is chunked");
    if (has_other_than("content-encoding", "identity"))
      throw ApiError(415, "a Content-Encoding isn't supported; send the body uncompressed");
  }

  void on_request_impl(http::verb, Text method, Text target, int number, Failure&) override {
    const size_t mark = target.find('?');
    head.method = method;
    head.path = target.substr(0, mark);
    if (mark != Text::npos) head.query = target.substr(mark + 1);
    version = number;
  }
  void on_field_impl(http::field, Text name, Text value, Failure&) override {
    // Those after a chunked body are dropped, as they would come too late for the checks on the head.
    if (!is_header_done()) head.headers.emplace_back(ascii_lowercase(name), value);
  }
  size_t on_body_impl(Text bytes, Failure&) override {
    body.append(bytes.data(), bytes.size());
    return bytes.size();
  }
  size_t on_chunk_body_impl(uint64_t, Text bytes, Failure& failure) override {
    return on_body_impl(bytes, failure);
  }
  void on_response_impl(int, Text, int, Failure&) override {}
  void on_header_impl(Failure&) override {}
  void on_body_init_impl(const boost::optional<uint64_t>&, Failure&) override {}
  void on_chunk_header_impl(uint64_t, Text, Failure&) override {}
  void on_finish_impl(Failure&) override {}

  uint64_t max_body_bytes_;
};

RequestParser::RequestParser(uint64_t max_body_bytes) : reader_(std::make_unique<Reader>(max_body_bytes)) {}
RequestParser::~RequestParser() = default;

void RequestParser::consume(std::string& input) { reader_->consume(input); }
bool RequestParser::has_head() const { return reader_->is_header_done(); }
bool RequestParser::is_done() const { return reader_->is_done(); }
const RequestHead& RequestParser::head() const { return reader_->head; }
std::string& RequestParser::body() { return reader_->body; }
bool RequestParser::is_http_1_1() const { return reader_->version >= 11; }
bool RequestParser::keeps_alive() const { return is_http_1_1() && reader_->keep_alive(); }

bool RequestParser::expects_continue() const {
  return is_http_1_1() && ascii_lowercase(head().header("expect").value_or("")) == "100-continue";
}

std::string_view reason_phrase(int status) {
  return http::obsolete_reason(static_cast<http::status>(status));
}

}  // namespace ruddle::server
