// Keeps what `ruddle tune` found, in a file for each model of card.
#pragma once

#include <optional>

#include "backends/gpu/gpu_devices.h"
#include "backends/gpu/tuning.h"
#include "base/file.h"

namespace ruddle::gpu {

// All take a usable card.
Path tuning_path(const GpuCandidate& card);

// Nothing if there is none. One that is damaged or for other kernels is ignored too, with a message.
std::optional<Tuning> read_tuning(const GpuCandidate& card);

void write_tuning(const GpuCandidate& card, const Tuning& tuning);

}  // namespace ruddle::gpu
