// The oracle: every op as plain scalar code, with f32 activations and sums in double.
#pragma once

#include <memory>

#include "ops/backend.h"

namespace ruddle {

std::unique_ptr<Device> open_reference_device();

}  // namespace ruddle
