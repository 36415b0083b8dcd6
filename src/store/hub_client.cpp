#include "store/hub_client.h"

#include <algorithm>
#include <charconv>
#include <chrono>
#include <thread>

#include "base/environment.h"
#include "base/log.h"
#include "base/percent_encoding.h"
#include "base/printable.h"
#include "base/progress.h"
#include "base/units.h"
#include "formats/json_value.h"
#include "store/checksum.h"
#include "store/hugging_face_cache.h"

namespace ruddle {
namespace {

constexpr int kHurriedSeconds = 5;
constexpr int kMaxFruitlessTries = 3;
constexpr std::chrono::milliseconds kRetryPause(500);
constexpr int kMaxPages = 1000;
constexpr uint64_t kMaxPageBytes = 64 * kMiB;

std::string endpoint() {
  std::string url = environment_variable("HF_ENDPOINT").value_or("https://huggingface.co");
  while (url.ends_with('/')) url.pop_back();
  return url;
}

std::string access_token() {
  std::string token = environment_variable("HF_TOKEN").value_or("");
  if (std::error_code error; token.empty() && std::filesystem::exists(hugging_face_home() / "token", error)) {
    token = read_text_file(hugging_face_home() / "token");  // Where `hf auth login` keeps it.
  }
  std::erase_if(token, [](unsigned char byte) { return byte <= ' '; });  // It must stay one header.
  return token;
}

int usual_patience() {
  int seconds = HttpRequest().patience_seconds;
  const std::string text = environment_variable("HF_HUB_DOWNLOAD_TIMEOUT").value_or("");
  std::from_chars(text.data(), text.data() + text.size(), seconds);
  return std::max(seconds, 1);
}

// From `<https://...>; rel="next"`.
std::string next_page_in(const std::string& link) {
  const size_t end = link.find(">; rel=\"next\"");
  const size_t begin = link.rfind('<', end);
  return end == std::string::npos || begin == std::string::npos ? ""
                                                                : link.substr(begin + 1, end - begin - 1);
}

// Goes on after failed connections, for as long as they add to `received`.
void persist_until_full(const auto& received, uint64_t size, const auto& fetch_more) {
  uint64_t furthest = received.size();
  for (int fruitless = 0; received.size() < size;) {
    try {
      fetch_more();
    } catch (const ConnectionError&) {
      fruitless = received.size() > furthest ? 0 : fruitless + 1;
      furthest = std::max<uint64_t>(furthest, received.size());
      if (fruitless == kMaxFruitlessTries) throw;
      std::this_thread::sleep_for(kRetryPause * fruitless);
    }
  }
}

}  // namespace

HubClient::HubClient(std::string repository, bool in_a_hurry)
    : repository_(std::move(repository)),
      endpoint_(endpoint()),
      token_(access_token()),
      patience_seconds_(in_a_hurry ? kHurriedSeconds : usual_patience()) {
  const std::string url = fmt::format("{}/api/models/{}/revision/main", endpoint_, repository_);
  commit_ = percent_encoded(JsonValue::parse(fetch_text(url), url)["sha"].string());
  list_files();
  patience_seconds_ = usual_patience();
}

HttpRequest HubClient::request_for(std::string url) const {
  return {.url = std::move(url),
          .token = token_,
          .token_origin = endpoint_,
          .patience_seconds = patience_seconds_};
}

HttpRequest HubClient::request_for(const FileRecord& file) const {
  return request_for(
      fmt::format("{}/{}/resolve/{}/{}", endpoint_, repository_, commit_, percent_encoded(file.path)));
}

void HubClient::check_status(const HttpResponse& response, std::string_view what) const {
  if (response.ok()) return;
  const std::string answer = fmt::format("{} answered {} for {}", endpoint_, response.status, what);
  if (response.status == 429 || response.status >= 500) throw ConnectionError(answer + "; try again later");
  fail("{}; check the name, and for a private or gated model accept its terms and {}", answer,
       token_.empty() ? "set HF_TOKEN" : "check HF_TOKEN");
}

std::string HubClient::fetch_text(std::string url, std::string* next_page) const {
  std::string text;
  HttpRequest request = request_for(std::move(url));
  request.on_body = [&](uint64_t offset, std::string_view piece) {
    if (offset > kMaxPageBytes) fail("{} sent an endless listing; check HF_ENDPOINT", endpoint_);
    text += piece;
  };
  const HttpResponse response = http_get(request);
  check_status(response, repository_);
  if (next_page != nullptr) *next_page = next_page_in(response.link);
  return text;
}

void HubClient::list_files() {
  std::string next = fmt::format("{}/api/models/{}/tree/{}?recursive=true", endpoint_, repository_, commit_);
  for (int page = 0; !next.empty(); ++page) {
    if (page == kMaxPages) fail("{} sent an endless listing; check HF_ENDPOINT", endpoint_);
    const std::string url = next;
    for (const JsonValue& entry : JsonValue::parse(fetch_text(url, &next), printable(url)).items()) {
      if (entry["type"].string() != "file") continue;
      const std::string checksum = (entry["lfs"] ? entry["lfs"] : entry)["oid"].string("");
      files_.push_back({entry["path"].string(), static_cast<uint64_t>(entry["size"].integer()),
                        is_checksum(checksum) ? checksum : ""});
    }
  }
}

void HubClient::download_rest(const FileRecord& file, OutputFile& output) const {
  HttpRequest request = request_for(file);
  request.first_byte = output.size();
  std::optional<ProgressBar> progress;
  request.on_body = [&](uint64_t offset, std::string_view piece) {
    if (offset == 0) output.clear();
    if (offset + piece.size() > file.size) {
      output.clear();
      fail("{} is longer than the {} bytes that the hub lists; try again later", printable(file.path),
           file.size);
    }
    if (!progress) progress.emplace(printable(Path(file.path).filename().string(), 32), file.size, offset);
    output.write(piece);
    progress->advance(piece.size());
  };
  check_status(http_get(request), fmt::format("{} of {}", printable(file.path), repository_));
  if (output.size() < file.size) {
    throw ConnectionError(fmt::format("{} is cut short: expected {} bytes, got {}; run this again to resume",
                                      printable(file.path), file.size, output.size()));
  }
}

void HubClient::download(const FileRecord& file, const Path& destination) const {
  OutputFile output(destination, OutputFile::Unfinished::kResumes);
  if (output.size() > file.size) output.clear();
  log_info("{} {} ({})", output.size() > 0 ? "resuming" : "downloading", printable(file.path),
           format_bytes(file.size));
  persist_until_full(output, file.size, [&] { download_rest(file, output); });
  if (!file.stamp.empty() && !has_checksum(output.partial_path(), file.stamp)) {
    output.clear();
    fail("{} arrived with the wrong checksum and was discarded; run this again", printable(file.path));
  }
  output.commit();
}

void HubClient::extend_start(const FileRecord& file, uint64_t size, std::string& start) const {
  size = std::min(size, file.size);
  HttpRequest request = request_for(file);
  request.end_byte = size;
  request.on_body = [&](uint64_t offset, std::string_view piece) {
    start.resize(offset);
    start += piece;
  };
  persist_until_full(start, size, [&] {
    request.first_byte = start.size();
    check_status(http_get(request), fmt::format("{} of {}", printable(file.path), repository_));
    if (start.size() < size) {
      throw ConnectionError(
          fmt::format("{} is cut short: expected at least {} bytes, got {}; try again later",
                      printable(file.path), size, start.size()));
    }
  });
}

}  // namespace ruddle
