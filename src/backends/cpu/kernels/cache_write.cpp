// What happens to a head on its way into the cache: rope, the rotation, and compression.
#include "backends/cpu/kernels/declarations.h"
#include "backends/cpu/kernels/page_codes.h"
#include "quant/cache_rotation.h"

namespace ruddle::cpu::RUDDLE_ISA {
namespace {

// Every head that can be compressed is made of whole runs, and so is each of its blocks.
using Run = Vector<float, kSignLanes>;
using RunWords = Vector<uint32_t, kSignLanes>;

constexpr int kLargestHead = kHeadSizes[sizeof kHeadSizes / sizeof(int) - 1];
constexpr float kLargestScale = 65504;  // The largest finite half.

template <class V, class Lane>
RUDDLE_INLINE V from_lanes(const Lane& value_of) {
  V result;
#pragma unroll
  for (int lane = 0; lane < kSignLanes; ++lane) result[lane] = value_of(lane);
  return result;
}

template <int round>
RUDDLE_INLINE void flip_signs(float* head, int size) {
  const auto signs =
      from_lanes<RunWords>([](int lane) RUDDLE_INLINE_LAMBDA { return rotation_signs(round, lane); });
  for (int i = 0; i < size; i += kSignLanes)
    store(head + i, load<RunWords>(head + i) ^ (signs >> (i / kSignLanes % 32) << 31));
}

template <int distance = 1>
RUDDLE_INLINE Run hadamard_of(Run run) {
  const auto sign =
      from_lanes<Run>([](int lane) RUDDLE_INLINE_LAMBDA { return (lane & distance) != 0 ? -1.0F : 1.0F; });
  const Run mixed = pick<kSignLanes>(run, run, [](int lane) { return lane ^ distance; }) + run * sign;
  if constexpr (2 * distance < kSignLanes) return hadamard_of<2 * distance>(mixed);
  return mixed;
}

// Reflects each set of `count` values that lie `stride` apart.
void reflect(float* head, int size, int count, int stride) {
  for (float* set = head; set < head + size; set += count * stride) {
    for (float* first = set; first < set + stride; first += kSignLanes) {
      Run sum = 0;
      for (int i = 0; i < count; ++i) sum += load<Run>(first + i * stride);
      sum *= 2.0F / count;
      for (int i = 0; i < count; ++i) store(first + i * stride, load<Run>(first + i * stride) - sum);
    }
  }
}

void mix(float* head, int size) {
  const int block_size = size & -size;
  const float scale = 1 / __builtin_elementwise_sqrt(static_cast<float>(block_size));
  for (int i = 0; i < size; i += kSignLanes) store(head + i, hadamard_of(load<Run>(head + i) * scale));
  for (int distance = kSignLanes; distance < block_size; distance *= 2) {
    for (int i = 0; i < size; i += kSignLanes) {
      if ((i & distance) != 0) continue;
      const auto a = load<Run>(head + i), b = load<Run>(head + i + distance);
      store(head + i, a + b);
      store(head + i + distance, a - b);
    }
  }
  if (size == 9 * block_size) {
    reflect(head, size, 3, block_size);
    reflect(head, size, 3, 3 * block_size);
  } else if (size > block_size) {
    reflect(head, size, size / block_size, block_size);
  }
}

// Returns the scale.
Half encode(const CacheCoding& coding, const float* head, int size, uint32_t* codes) {
  Run squares = 0, largest = 0, level_squares = 0;
  for (int i = 0; i < size; i += kSignLanes) {
    const auto run = load<Run>(head + i);
    squares += run * run;
    largest = max(largest, __builtin_elementwise_abs(run));
  }
  const float energy = sum_of(squares);
  const float factor =
      coding.bits == 8 ? (kLevelUnit - 1) / max_of(largest) : __builtin_elementwise_sqrt(size / energy);
  for (int i = 0; i < size; i += kSignLanes) {
    const Run run = load<Run>(head + i) * factor;
    RunWords code = 0;
    Run level = coding.levels[0];
    if (coding.bits == 8) {
      code = as<RunWords>(run + kRoundingBias);
      level = as<Run>(code) - kRoundingBias;
    } else {
      for (int passed = 1; passed < 1 << coding.bits; ++passed) {
        const auto above = run > coding.thresholds[passed - 1];
        code -= as<RunWords>(above);
        level = above ? Run(coding.levels[passed]) : level;
      }
    }
    store(codes + i, code);
    level_squares += level * level;
  }
  if (energy == 0) return {};
  // In this order, min keeps NaN.
  return to_half(min(kLargestScale, kLevelUnit * __builtin_elementwise_sqrt(energy / sum_of(level_squares))));
}

// Channel c becomes element first + c * stride of the side.
void store_in_side(const CacheCoding& coding, const float* head, int size, int slot, int first, int stride,
                   uint8_t* side) {
  if (coding.bits == 16) {
    for (int i = 0; i < size; ++i) reinterpret_cast<Half*>(side)[first + i * stride] = to_half(head[i]);
    return;
  }
  uint32_t codes[kLargestHead];
  reinterpret_cast<Half*>(side + code_bytes(coding, size))[slot] = encode(coding, head, size, codes);
  if (coding.bits == 8) {
    for (int i = 0; i < size; ++i) side[first + i * stride] = codes[i];
    return;
  }
  with_code_bits(coding.bits, [&](auto bits) RUDDLE_INLINE_LAMBDA {
    for (int i = 0; i < size; ++i) put_code<bits>(side, size * kPagePositions, first + i * stride, codes[i]);
  });
}

}  // namespace

void rotate(const Rotation& rotation, float* head) {
  const auto turn = [&](int pair, float& first, float& second) RUDDLE_INLINE_LAMBDA {
    const float turned_first = first * rotation.cosines[pair] - second * rotation.sines[pair];
    second = first * rotation.sines[pair] + second * rotation.cosines[pair];
    first = turned_first;
  };
  const ptrdiff_t pairs = rotation.pairs;
  if (rotation.adjacent) {
#pragma clang loop interleave_count(1)
    for (int pair = 0; pair < pairs; ++pair) turn(pair, head[2 * pair], head[2 * pair + 1]);
  } else {
#pragma clang loop interleave_count(1)
    for (int pair = 0; pair < pairs; ++pair) turn(pair, head[pair], head[pair + pairs]);
  }
}

void rotate_for_cache(float* head, int size) {
  unroll<kRotationRounds>([&](auto round) RUDDLE_INLINE_LAMBDA {
    flip_signs<round>(head, size);
    mix(head, size);
  });
}

void rotate_from_cache(float* head, int size) {
  unroll<kRotationRounds>([&](auto undone) RUDDLE_INLINE_LAMBDA {
    mix(head, size);
    flip_signs<kRotationRounds - 1 - undone>(head, size);
  });
}

void store_in_page(const PageFormat& format, const float* key, const float* value, int slot,
                   uint8_t* head_in_page) {
  const int size = format.head_size;
  if (!format.shares_values) store_in_side(format.values, value, size, slot, slot * size, 1, head_in_page);
  store_in_side(format.keys, key, size, slot, slot, kPagePositions, head_in_page + format.values.side_bytes);
}

}  // namespace ruddle::cpu::RUDDLE_ISA
