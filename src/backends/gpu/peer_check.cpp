#include "backends/gpu/peer_check.h"

#include <algorithm>
#include <cstring>
#include <random>

#include "base/error.h"
#include "base/log.h"

namespace ruddle::gpu {
namespace {

bool arrives_intact(PeerEnd from, PeerEnd to, size_t bytes, std::mt19937& random) {
  const Owned<std::byte> sent = from.driver.allocate_pinned(bytes);
  const Owned<std::byte> received = to.driver.allocate_pinned(bytes);
  std::generate_n(reinterpret_cast<uint32_t*>(sent.get()), bytes / sizeof(uint32_t), std::ref(random));
  from.driver.upload(from.scratch, sent.get(), bytes);
  from.driver.wait_for_all();
  to.driver.copy_from(from.driver, to.scratch, from.scratch, bytes);
  to.driver.download(received.get(), to.scratch, bytes);
  to.driver.wait_for_all();
  return std::memcmp(sent.get(), received.get(), bytes) == 0;
}

}  // namespace

PeerCopies check_peer_copies(PeerEnd first, PeerEnd second) {
  if (!first.driver.reach(second.driver) || !second.driver.reach(first.driver))
    return PeerCopies::kUnavailable;
  std::mt19937 random(std::random_device{}());  // So that what an earlier run left there can't pass.
  try {
    // Runtimes take different paths for a token's worth and a prompt's.
    for (const size_t bytes : {size_t{8192}, kPeerCheckBytes}) {
      if (!arrives_intact(first, second, bytes, random) || !arrives_intact(second, first, bytes, random))
        return PeerCopies::kBroken;
    }
  } catch (const Error& error) {
    log_debug("while checking copies between cards: {}", error.what());
    return PeerCopies::kBroken;
  }
  return PeerCopies::kSound;
}

}  // namespace ruddle::gpu
