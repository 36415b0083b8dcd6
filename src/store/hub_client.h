// Talks to the Hugging Face hub, or the one that HF_ENDPOINT names.
#pragma once

#include <string>
#include <vector>

#include "store/http.h"
#include "store/manifest.h"

namespace ruddle {

class HubClient {
 public:
  // Lists the head of the main branch of "owner/name". `in_a_hurry` gives up sooner on a silent network.
  HubClient(std::string repository, bool in_a_hurry);

  // Each stamp is a checksum, or empty if the hub gave none.
  const std::vector<FileRecord>& files() const { return files_; }

  // Resumes what an earlier call left. The file appears only once its size and checksum are right.
  void download(const FileRecord& file, const Path& destination) const;
  // `start` holds the file's first bytes. This fetches more, until it has `size` or all of them.
  void extend_start(const FileRecord& file, uint64_t size, std::string& start) const;

 private:
  HttpRequest request_for(std::string url) const;
  HttpRequest request_for(const FileRecord& file) const;
  void check_status(const HttpResponse& response, std::string_view what) const;
  std::string fetch_text(std::string url, std::string* next_page = nullptr) const;
  void list_files();
  void download_rest(const FileRecord& file, OutputFile& output) const;

  std::string repository_;
  std::string endpoint_;
  std::string token_;
  int patience_seconds_;
  std::string commit_;
  std::vector<FileRecord> files_;
};

}  // namespace ruddle
