#include "cache/page_file.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "base/error.h"
#include "cache/digest.h"

namespace ruddle {
namespace {

struct Header {
  std::array<char, 8> magic = {'R', 'U', 'D', 'D', 'L', 'E', 'K', 'V'};
  uint32_t version = kPageFileVersion;
  uint32_t token_count = kPageTokens;
  uint64_t page_bytes = 0;
  uint64_t exact_bytes = 0;
  std::array<char, kDigestDigits> digest{};
  std::array<Token, kPageTokens> tokens{};

  bool operator==(const Header&) const = default;
};
static_assert(sizeof(Header) == 192);

Header header_for(const PageFile::Label& label, bool has_exact_copy) {
  Header header{.page_bytes = label.page_bytes, .exact_bytes = has_exact_copy ? label.exact_bytes : 0};
  std::ranges::copy(label.digest, header.digest.begin());
  std::ranges::copy(label.tokens, header.tokens.begin());
  return header;
}

}  // namespace

size_t PageFile::size_of(size_t page_bytes, size_t exact_bytes) {
  return sizeof(Header) + page_bytes + exact_bytes + kDigestDigits;
}

PageFile::PageFile(const Label& label, bool has_exact_copy) : page_bytes_(label.page_bytes) {
  const Header header = header_for(label, has_exact_copy);
  bytes_.resize(size_of(header.page_bytes, header.exact_bytes));
  std::memcpy(bytes_.data(), &header, sizeof(header));
}

PageFile::PageFile(const Label& label, std::string bytes)
    : bytes_(std::move(bytes)), page_bytes_(label.page_bytes) {
  if (size() < size_of(0, 0) || !bytes_.ends_with(checksum())) fail("it is damaged: its checksum is wrong");
  Header header;
  std::memcpy(&header, bytes_.data(), sizeof(header));
  if (header.version != kPageFileVersion) fail("it has version {}, not {}", header.version, kPageFileVersion);
  if (header != header_for(label, header.exact_bytes > 0) ||
      size() != size_of(header.page_bytes, header.exact_bytes)) {
    fail("it is from another model or prompt");
  }
}

std::span<std::byte> PageFile::page() {
  return std::as_writable_bytes(std::span(bytes_)).subspan(sizeof(Header), page_bytes_);
}

std::span<std::byte> PageFile::exact_copy() {
  return std::as_writable_bytes(std::span(bytes_))
      .subspan(sizeof(Header) + page_bytes_, size() - size_of(page_bytes_, 0));
}

std::string PageFile::checksum() const {
  return chain_digest("", std::as_bytes(std::span(bytes_)).first(size() - kDigestDigits));
}

std::string_view PageFile::seal() {
  bytes_.replace(size() - kDigestDigits, kDigestDigits, checksum());
  return bytes_;
}

}  // namespace ruddle
