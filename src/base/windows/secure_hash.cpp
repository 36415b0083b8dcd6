#include "base/secure_hash.h"

#include <fmt/format.h>

#include <vector>

#include "base/windows/win32.h"

// After windows.h.
#include <bcrypt.h>

namespace ruddle {
namespace {

void check(NTSTATUS status) {
  if (status < 0) fail("Windows can't compute a checksum (status {:#x})", static_cast<uint32_t>(status));
}

}  // namespace

struct SecureHash::State {
  ~State() {
    if (hash != nullptr) BCryptDestroyHash(hash);
    if (algorithm != nullptr) BCryptCloseAlgorithmProvider(algorithm, 0);
  }

  BCRYPT_ALG_HANDLE algorithm = nullptr;
  BCRYPT_HASH_HANDLE hash = nullptr;
  std::vector<unsigned char> result;
};

SecureHash::SecureHash(Kind kind) : state_(std::make_unique<State>()) {
  const bool is_sha1 = kind == Kind::kSha1;
  state_->result.resize(is_sha1 ? 20 : 32);
  check(BCryptOpenAlgorithmProvider(&state_->algorithm,
                                    is_sha1 ? BCRYPT_SHA1_ALGORITHM : BCRYPT_SHA256_ALGORITHM, nullptr, 0));
  check(BCryptCreateHash(state_->algorithm, &state_->hash, nullptr, 0, nullptr, 0, 0));
}

SecureHash::~SecureHash() = default;

void SecureHash::add(std::span<const std::byte> bytes) {
  check(BCryptHashData(state_->hash, reinterpret_cast<PUCHAR>(const_cast<std::byte*>(bytes.data())),
                       bytes.size(), 0));
}

std::string SecureHash::hex() {
  check(BCryptFinishHash(state_->hash, state_->result.data(), state_->result.size(), 0));
  return fmt::format("{:02x}", fmt::join(state_->result, ""));
}

}  // namespace ruddle
