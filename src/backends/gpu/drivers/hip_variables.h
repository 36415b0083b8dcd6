// The environment variables that AMD's runtime reads as it starts.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace ruddle::gpu {

// Call before any HIP runtime is opened. A value that the user has set is kept.
void prepare_hip_variables();

// Each of these gives the variables that are set, as "NAME=value".
std::vector<std::string> all_hip_variables();
std::vector<std::string> visibility_variables();  // In the order in which they filter.
std::vector<std::string> override_variables();    // HSA_OVERRIDE_GFX_VERSION and its forms for one card.
std::vector<std::string> malformed_override_variables();

void unset_override_variables();

// If an override makes a card report a target whose machine code it can't run, says so with the remedy.
// Otherwise empty.
std::string override_obstacle(std::string_view own_target, std::string_view reported_target);

}  // namespace ruddle::gpu
