#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "backends/gpu/drivers/driver.h"
#include "ops/backend.h"

namespace ruddle::gpu {

// A GPU as its runtime describes it, before anything is opened on it.
struct Card {
  DeviceInfo info;  // `target` is the card's own: "gfx1100", "sm_90".
  int compute_units = 0;
  bool integrated = false;
  std::function<std::unique_ptr<Driver>()> open;
};

struct CardSearch {
  std::vector<Card> cards;
  std::vector<std::string> problems;  // Signs of a card that can't be reached, each with its remedy.
};

CardSearch find_cuda_cards();
CardSearch find_hip_cards();

}  // namespace ruddle::gpu
