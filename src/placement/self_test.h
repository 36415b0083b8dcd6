// A quick check of every op on a GPU, made once for each card, driver and build of the kernels.
#pragma once

#include <optional>

#include "backends/gpu/gpu_devices.h"
#include "ops/backend.h"

namespace ruddle {

// Fails if the card computes wrongly. Only a pass spares it the next test; RUDDLE_SELF_TEST=off skips it.
void self_test_at_first_use(Device& device, const gpu::GpuCandidate& card);

// Whether this usable card passed its last test. Empty if none is on record.
std::optional<bool> passed_self_test(const gpu::GpuCandidate& card);

// Does nothing if the cache can't be written.
void record_self_test(const gpu::GpuCandidate& card, bool passed);

}  // namespace ruddle
