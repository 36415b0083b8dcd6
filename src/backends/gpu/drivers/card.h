#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "backends/gpu/drivers/driver.h"
#include "backends/gpu/drivers/findings.h"
#include "ops/backend.h"

namespace ruddle::gpu {

// A GPU as its runtime describes it, before anything is opened on it.
struct Card {
  // `target` is the card's own: "gfx1100", "sm_90". `free_bytes` is the most that may count as free.
  DeviceInfo info;
  int compute_units = 0;
  bool integrated = false;
  std::string pci_address;  // "0000:03:00.0", where known.
  std::string driver;       // With its version: "HIP 6.3.42134".
  std::string obstacle;     // If not empty, why no kernel may run on it, with the remedy.
  std::function<std::unique_ptr<Driver>()> open;
};

struct CardSearch {
  std::vector<Card> cards;
  Findings findings;
};

CardSearch find_cuda_cards();
CardSearch find_hip_cards();

}  // namespace ruddle::gpu
