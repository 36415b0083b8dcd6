#include "store/checksum.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/mapped_file.h"
#include "base/progress.h"
#include "base/secure_hash.h"
#include "base/units.h"

namespace ruddle {
namespace {

constexpr size_t kGitIdDigits = 40;
constexpr size_t kSha256Digits = 64;

}  // namespace

std::string short_hash(std::string_view text) {
  SecureHash digest(SecureHash::Kind::kSha256);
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
  SecureHash digest(is_git_id ? SecureHash::Kind::kSha1 : SecureHash::Kind::kSha256);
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
