#include "store/checksum.h"

#include <fmt/format.h>
#include <openssl/evp.h>

#include <algorithm>
#include <array>
#include <memory>

#include "base/error.h"
#include "base/mapped_file.h"
#include "base/progress.h"
#include "base/units.h"

namespace ruddle {
namespace {

constexpr size_t kGitIdDigits = 40;
constexpr size_t kSha256Digits = 64;

class Digest {
 public:
  explicit Digest(const EVP_MD* algorithm) {
    if (!context_ || EVP_DigestInit_ex(context_.get(), algorithm, nullptr) != 1) {
      fail("OpenSSL can't compute {}; check its configuration", EVP_MD_get0_name(algorithm));
    }
  }

  void add(std::span<const std::byte> bytes) { EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()); }
  void add(std::string_view text) { add(std::as_bytes(std::span(text))); }

  std::string hex() {
    std::array<unsigned char, EVP_MAX_MD_SIZE> bytes{};
    unsigned size = 0;
    EVP_DigestFinal_ex(context_.get(), bytes.data(), &size);
    return fmt::format("{:02x}", fmt::join(bytes.begin(), bytes.begin() + size, ""));
  }

 private:
  std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context_{EVP_MD_CTX_new(), EVP_MD_CTX_free};
};

}  // namespace

std::string short_hash(std::string_view text) {
  Digest digest(EVP_sha256());
  digest.add(text);
  return digest.hex().substr(0, 16);
}

bool is_checksum(std::string_view text) {
  return (text.size() == kGitIdDigits || text.size() == kSha256Digits) &&
         text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

bool has_checksum(const Path& path, std::string_view checksum) {
  const MappedFile file(path);
  const bool is_git_id = checksum.size() == kGitIdDigits;
  Digest digest(is_git_id ? EVP_sha1() : EVP_sha256());
  if (is_git_id) digest.add(fmt::format("blob {}{}", file.bytes().size(), '\0'));
  ProgressBar progress("checking", file.bytes().size());
  for (auto rest = file.bytes(); !rest.empty();) {
    const auto piece = rest.first(std::min<size_t>(rest.size(), 16 * kMiB));
    digest.add(piece);
    release_mapped_pages(piece);
    progress.advance(piece.size());
    rest = rest.subspan(piece.size());
  }
  return digest.hex() == checksum;
}

}  // namespace ruddle
