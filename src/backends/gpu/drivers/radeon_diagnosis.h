// Why an AMD GPU can't be reached, and what to do about it.
#pragma once

#include <string>
#include <vector>

#include "backends/gpu/drivers/card.h"
#include "backends/gpu/drivers/hip_search.h"
#include "backends/gpu/drivers/radeon_system.h"

namespace ruddle::gpu {

// `cards` are those that the runtime lists.
Findings diagnose_radeons(const RadeonSystem& system, const HipSearch& search,
                          const std::vector<Card>& cards);

}  // namespace ruddle::gpu
