// Some boards claim copies between cards, report success, and deliver wrong bytes.
#pragma once

#include "backends/gpu/drivers/driver.h"

namespace ruddle::gpu {

inline constexpr size_t kPeerCheckBytes = size_t{1} << 20;

struct PeerEnd {
  Driver& driver;
  std::byte* scratch;  // On the card: kPeerCheckBytes that may be overwritten.
};

enum class PeerCopies { kUnavailable, kBroken, kSound };

// Sends patterns of several sizes each way.
PeerCopies check_peer_copies(PeerEnd first, PeerEnd second);

}  // namespace ruddle::gpu
