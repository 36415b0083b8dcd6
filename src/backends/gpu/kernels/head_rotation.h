// The rotation of quant/cache_rotation.h, in the registers of a team of 16 lanes.
#pragma once

#include "backends/gpu/kernels/primitives/primitives.h"
#include "quant/cache_rotation.h"

namespace ruddle::gpu {

inline constexpr int kTeamLanes = kSignLanes;

RUDDLE_INLINE int team_lane() { return static_cast<Word>(thread_index()) % kTeamLanes; }

// Value i is channel 16 i + team_lane(). Every lane of the wave must take part.
template <int size>
struct TeamHead {
  static constexpr int kCount = size / kTeamLanes;
  float values[kCount];

  RUDDLE_INLINE void rotate() {
    RUDDLE_ROLLED
    for (int round = 0; round < kRotationRounds; ++round) {
      flip_signs(round);
      mix();
    }
    restore_norm();
  }

  RUDDLE_INLINE void rotate_back() {
    RUDDLE_ROLLED
    for (int round = kRotationRounds - 1; round >= 0; --round) {
      mix();
      flip_signs(round);
    }
    restore_norm();
  }

  template <class Visit>
  RUDDLE_INLINE void for_each(Visit visit) {
    RUDDLE_UNROLL
    for (int i = 0; i < kCount; ++i) visit(i * kTeamLanes + team_lane(), values[i]);
  }

 private:
  static constexpr int kBlocks = odd_factor(size);
  static constexpr int kBlockValues = kCount / kBlocks;

  RUDDLE_INLINE void flip_signs(int round) {
    const Word signs = rotation_signs(round, team_lane());
    RUDDLE_UNROLL
    for (int i = 0; i < kCount; ++i)
      values[i] = bits_as<float>(bits_as<Word>(values[i]) ^ (signs << (31 - i % 32) & 0x80000000));
  }

  RUDDLE_INLINE void mix() {
    mix_lanes<1>();
    RUDDLE_UNROLL
    for (int span = 1; span < kBlockValues; span *= 2) {
      RUDDLE_UNROLL
      for (int i = 0; i < kCount; ++i) {
        if ((i & span) != 0) continue;
        const float first = values[i], second = values[i + span];
        values[i] = first + second;
        values[i + span] = first - second;
      }
    }
    if constexpr (kBlocks == 9) {
      reflect<3, kBlockValues>();
      reflect<3, 3 * kBlockValues>();
    } else if constexpr (kBlocks > 1) {
      reflect<kBlocks, kBlockValues>();
    }
  }

  template <int span>
  RUDDLE_INLINE void mix_lanes() {
    const float sign = (team_lane() & span) != 0 ? -1.0F : 1.0F;
    RUDDLE_UNROLL
    for (float& value : values) value = __builtin_fmaf(sign, value, shuffle_xor<span>(value));
    if constexpr (2 * span < kTeamLanes) mix_lanes<2 * span>();
  }

  template <int n, int stride>
  RUDDLE_INLINE void reflect() {
    RUDDLE_UNROLL
    for (int set = 0; set < kCount / n; ++set) {
      const int first = set / stride * n * stride + set % stride;
      float sum = values[first];
      RUDDLE_UNROLL
      for (int i = 1; i < n; ++i) sum += values[first + i * stride];
      RUDDLE_UNROLL
      for (int i = 0; i < n; ++i) values[first + i * stride] -= sum * (2.0F / n);
    }
  }

  // Each mix stretched the head by the root of a block's size.
  RUDDLE_INLINE void restore_norm() {
    static_assert(kRotationRounds == 2);
    RUDDLE_UNROLL
    for (float& value : values) value *= static_cast<float>(kBlocks) / size;
  }
};

}  // namespace ruddle::gpu
