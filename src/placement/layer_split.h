// Deals runs of layers to GPUs. Each function returns the GPU of each layer.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace ruddle {

// In these proportions of their number, as llama.cpp's -ts does. One of them is positive.
std::vector<int> split_by_count(int layers, std::span<const double> proportions);

// So that the fullest GPU is as empty as can be.
std::vector<int> split_by_memory(std::span<const uint64_t> layer_bytes, std::span<const uint64_t> room_bytes);

}  // namespace ruddle
