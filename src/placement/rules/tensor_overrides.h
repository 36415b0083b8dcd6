// llama.cpp's -ot and --override-tensor.
#pragma once

#include <string>
#include <vector>

#include "ops/program.h"
#include "placement/hand_placement.h"

namespace ruddle {

// Each value is a comma list of REGEX=DEVICE. A tensor goes where the first REGEX found in its name says.
HandPlacement place_by_overrides(const std::vector<std::string>& values, const Program& program);

}  // namespace ruddle
