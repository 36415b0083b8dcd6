#include "quant/cache_codec.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

#include "base/error.h"
#include "quant/half.h"

namespace ruddle {
namespace {

constexpr int kLargestLevel = kLevelUnit - 1;
constexpr double kLargestScale = 65504;  // The largest finite half.

void flip_signs(int round, std::span<double> head) {
  for (int channel = 0; channel < std::ssize(head); ++channel) {
    if ((rotation_signs(round, channel % kSignLanes) >> (channel / kSignLanes % 32) & 1) != 0)
      head[channel] = -head[channel];
  }
}

// Reflects each set of `count` values that lie `stride` apart.
void reflect(std::span<double> head, int count, int stride) {
  for (int run = 0; run < std::ssize(head); run += count * stride) {
    for (int first = run; first < run + stride; ++first) {
      double sum = 0;
      for (int i = 0; i < count; ++i) sum += head[first + i * stride];
      for (int i = 0; i < count; ++i) head[first + i * stride] -= 2 * sum / count;
    }
  }
}

void mix(std::span<double> head) {
  const int size = static_cast<int>(head.size());
  const int blocks = odd_factor(size);
  const int block_size = size / blocks;
  for (int distance = 1; distance < block_size; distance *= 2) {
    for (int run = 0; run < size; run += 2 * distance) {
      for (int channel = run; channel < run + distance; ++channel) {
        const double a = head[channel], b = head[channel + distance];
        head[channel] = a + b;
        head[channel + distance] = a - b;
      }
    }
  }
  if (blocks == 9) {
    reflect(head, 3, block_size);
    reflect(head, 3, 3 * block_size);
  } else if (blocks > 1) {
    reflect(head, blocks, block_size);
  }
  const double scale = 1 / std::sqrt(block_size);
  for (double& value : head) value *= scale;
}

std::vector<double> widened(std::span<const float> head) {
  RUDDLE_INVARIANT(can_compress(static_cast<int>(head.size())));
  return {head.begin(), head.end()};
}

// By code. A code of q8_0 is its level's byte.
std::span<const int8_t> levels_of(CacheType type) {
  static const std::vector<int8_t> kBytes = [] {
    std::vector<int8_t> bytes(256);
    for (size_t code = 0; code < bytes.size(); ++code) bytes[code] = static_cast<int8_t>(code);
    return bytes;
  }();
  return type == CacheType::kQ8 ? kBytes : codebook(type).levels;
}

std::vector<uint8_t> choose_codes(CacheType type, std::span<const float> head, double norm) {
  std::vector<uint8_t> codes(head.size());
  if (norm == 0 || !std::isfinite(norm)) return codes;
  if (type == CacheType::kQ8) {
    double largest = 0;
    for (const double value : head) largest = std::max(largest, std::abs(value));
    for (size_t i = 0; i < head.size(); ++i)
      codes[i] = static_cast<uint8_t>(std::lrint(kLargestLevel * double{head[i]} / largest));
    return codes;
  }
  const std::vector<float>& thresholds = codebook(type).thresholds;
  const double rms = norm / std::sqrt(head.size());
  for (size_t i = 0; i < head.size(); ++i) {
    const double value = head[i] / rms;
    codes[i] = std::ranges::count_if(thresholds, [&](float threshold) { return value > threshold; });
  }
  return codes;
}

}  // namespace

void rotate_head(std::span<float> head) {
  std::vector<double> values = widened(head);
  for (int round = 0; round < kRotationRounds; ++round) {
    flip_signs(round, values);
    mix(values);
  }
  std::ranges::copy(values, head.begin());
}

void rotate_head_back(std::span<float> head) {
  std::vector<double> values = widened(head);
  for (int round = kRotationRounds - 1; round >= 0; --round) {
    mix(values);
    flip_signs(round, values);
  }
  std::ranges::copy(values, head.begin());
}

void encode_head(CacheType type, std::span<const float> head, std::byte* stored) {
  const auto put_half = [&](size_t index, float value) {
    const Half half = to_half(value);
    std::memcpy(stored + index * sizeof half, &half, sizeof half);
  };
  if (!is_compressed(type)) {
    for (size_t i = 0; i < head.size(); ++i) put_half(i, head[i]);
    return;
  }
  double squares = 0;
  for (const double value : head) squares += value * value;
  const std::vector<uint8_t> codes = choose_codes(type, head, std::sqrt(squares));

  const std::span<const int8_t> levels = levels_of(type);
  const int bits = cache_format(type).bits;
  std::byte* next = stored + sizeof(Half);
  double level_squares = 0;
  unsigned pending = 0;
  int pending_bits = 0;
  for (const unsigned code : codes) {
    level_squares += levels[code] * levels[code];
    pending |= code << pending_bits;
    for (pending_bits += bits; pending_bits >= 8; pending_bits -= 8, pending >>= 8)
      *next++ = static_cast<std::byte>(pending);
  }
  const double scale = squares == 0 ? 0 : kLevelUnit * std::sqrt(squares / level_squares);
  put_half(0, static_cast<float>(scale > kLargestScale ? kLargestScale : scale));
}

void decode_head(CacheType type, const std::byte* stored, std::span<float> head) {
  const auto half_at = [&](size_t index) {
    Half half;
    std::memcpy(&half, stored + index * sizeof half, sizeof half);
    return to_float(half);
  };
  if (!is_compressed(type)) {
    for (size_t i = 0; i < head.size(); ++i) head[i] = half_at(i);
    return;
  }
  const std::span<const int8_t> levels = levels_of(type);
  const int bits = cache_format(type).bits;
  const float step = half_at(0) / kLevelUnit;
  const std::byte* next = stored + sizeof(Half);
  unsigned pending = 0;
  int pending_bits = 0;
  for (float& value : head) {
    for (; pending_bits < bits; pending_bits += 8)
      pending |= std::to_integer<unsigned>(*next++) << pending_bits;
    value = step * levels[pending & ((1U << bits) - 1)];
    pending >>= bits;
    pending_bits -= bits;
  }
}

}  // namespace ruddle
