// How the KV cache can store a head's keys or values.
//
// Every type but f16 rotates the vector (cache_rotation.h), which makes its values nearly Gaussian, and keeps
// a code for each value and one f16 scale. A value is then scale * level(code) / kLevelUnit, and the scale is
// the one that restores the vector's norm.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "quant/cache_rotation.h"

namespace ruddle {

enum class CacheType : uint8_t { kF16, kQ8, kQ4, kTurbo4, kTurbo3, kTurbo2 };

struct CacheFormat {
  CacheType type;
  std::string_view name;  // "turbo3"
  int bits;               // Of one code.
};

std::span<const CacheFormat> cache_formats();
const CacheFormat& cache_format(CacheType type);
std::optional<CacheType> cache_type_from_name(std::string_view name);

constexpr bool is_compressed(CacheType type) { return type != CacheType::kF16; }
// One head's keys or values for one token, the scale included.
size_t cached_vector_bytes(CacheType type, int head_size);

// For the types of up to four bits. q8_0 needs none: its level is round(127 * value / the largest magnitude).
struct Codebook {
  std::vector<int8_t> levels;  // By code, rising, and symmetric about zero.
  // A value's code is how many of these it exceeds, once divided by its vector's root mean square.
  std::vector<float> thresholds;
};

const Codebook& codebook(CacheType type);

}  // namespace ruddle
